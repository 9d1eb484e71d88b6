#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/file.h"
#include "formats/encoding.h"

namespace quoll {

// A row-major matrix in a model's files, not yet read.
struct StoredMatrix {
  struct Place {
    std::shared_ptr<const File> file;
    uint64_t offset = 0;
  };

  Encoding encoding;
  size_t rows = 0;
  size_t cols = 0;
  Place blocks, scales, biases;  // as in StoredBytes

  // Some of the rows, such as one expert of a stack.
  StoredMatrix slice(size_t first_row, size_t count) const;

  // Reads the matrix into `buffer`, to which the result points.
  StoredBytes read(std::vector<uint8_t>& buffer) const;

  // Reads and decodes the matrix.
  std::vector<float> values() const;

  // For weights that stay in their files while the model runs. These throw if a file has changed.
  size_t uncached_room() const;
  StoredBytes read_uncached(uint8_t* room) const;  // as File::read_uncached()
  void expect_row(size_t row) const;               // as File::expect()
  void read_row(size_t row, float* out) const;
  void require_unchanged() const;

  size_t block_count() const { return rows * (cols / encoding.block_weights); }
  size_t bytes() const {
    return block_count() * (size_t{encoding.block_bytes} + encoding.scale_bytes + encoding.bias_bytes);
  }
};

}  // namespace quoll
