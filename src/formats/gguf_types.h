#pragma once

#include <cstdint>

#include "formats/encoding.h"

namespace quoll {

// The encoding that a GGUF tensor type id stands for, or null if Quoll does not read it.
const Encoding* find_gguf_encoding(uint32_t type);

}  // namespace quoll
