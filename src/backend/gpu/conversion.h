// Weights as ggml's types. GGUF's types and floats stay as they are, and MLX's are converted.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "formats/stored_matrix.h"

namespace quoll {

// The number that GGUF and ggml give the type in which a GPU holds such weights.
uint32_t gpu_type(const Encoding& encoding);

uint64_t gpu_bytes(const StoredMatrix& matrix);

// Reads the matrix as its gpu_type(). The result lies in `buffer`.
std::span<const uint8_t> read_for_gpu(const StoredMatrix& matrix, std::vector<uint8_t>& buffer);

// What that changes in the first rows: the root of the squared error over the squared weights.
double conversion_loss(const StoredMatrix& matrix);

}  // namespace quoll
