#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "formats/encoding.h"

namespace quoll {

// The encoding of an MLX quantised matrix, or nothing if Quoll does not read that combination.
// `scale_type` is the safetensors type of its scales.
std::optional<Encoding> find_mlx_encoding(std::string_view mode, size_t bits, size_t group,
                                          std::string_view scale_type);

}  // namespace quoll
