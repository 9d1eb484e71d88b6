#include "formats/stored_matrix.h"

namespace quoll {

StoredMatrix StoredMatrix::slice(size_t first_row, size_t count) const {
  const uint64_t skipped = first_row * (cols / encoding.block_weights);
  StoredMatrix part = *this;
  part.rows = count;
  part.blocks.offset += skipped * encoding.block_bytes;
  part.scales.offset += skipped * encoding.scale_bytes;
  part.biases.offset += skipped * encoding.bias_bytes;
  return part;
}

StoredBytes StoredMatrix::read(std::vector<uint8_t>& buffer) const {
  const size_t count = rows * (cols / encoding.block_weights);
  const size_t total = count * (size_t{encoding.block_bytes} + encoding.scale_bytes + encoding.bias_bytes);
  if (buffer.size() < total) buffer.resize(total);
  uint8_t* next = buffer.data();
  const auto take = [&](const Place& place, size_t bytes_each) {
    uint8_t* start = next;
    if (bytes_each > 0) place.file->read(place.offset, {start, count * bytes_each});
    next += count * bytes_each;
    return start;
  };
  return {take(blocks, encoding.block_bytes), take(scales, encoding.scale_bytes),
          take(biases, encoding.bias_bytes)};
}

std::vector<float> StoredMatrix::values() const {
  std::vector<uint8_t> buffer;
  std::vector<float> result(rows * cols);
  encoding.decode(read(buffer), result.size(), result.data());
  return result;
}

}  // namespace quoll
