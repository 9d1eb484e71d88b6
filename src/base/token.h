#pragma once

#include <cstdint>

namespace quoll {

// An index into the model's vocabulary.
using Token = int32_t;

}  // namespace quoll
