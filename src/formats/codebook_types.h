// GGUF's IQ1, IQ2 and IQ3 types, whose blocks hold indices into fixed codebooks.
#pragma once

#include <cstdint>

#include "formats/encoding.h"

namespace quoll {

// Null if GGUF's `type` is not one of them.
const Encoding* find_codebook_encoding(uint32_t type);

}  // namespace quoll
