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
};

}  // namespace quoll
