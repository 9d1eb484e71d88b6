#include "formats/stored_matrix.h"

#include <utility>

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
  const size_t count = block_count();
  if (buffer.size() < bytes()) buffer.resize(bytes());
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

size_t StoredMatrix::uncached_room() const {
  size_t room = 0;
  for (const size_t bytes_each :
       {size_t{encoding.block_bytes}, size_t{encoding.scale_bytes}, size_t{encoding.bias_bytes}})
    if (bytes_each > 0) room += File::room_for(block_count() * bytes_each);
  return room;
}

StoredBytes StoredMatrix::read_uncached(uint8_t* room) const {
  const auto take = [&](const Place& place, size_t bytes_each) -> const uint8_t* {
    if (bytes_each == 0) return room;
    const size_t count = block_count() * bytes_each;
    return place.file->read_uncached(place.offset, count, std::exchange(room, room + File::room_for(count)));
  };
  const StoredBytes result = {take(blocks, encoding.block_bytes), take(scales, encoding.scale_bytes),
                              take(biases, encoding.bias_bytes)};
  require_unchanged();
  return result;
}

void StoredMatrix::expect_row(size_t row) const {
  const size_t count = cols / encoding.block_weights;
  const auto expect = [&](const Place& place, size_t bytes_each) {
    if (bytes_each > 0) place.file->expect(place.offset + row * count * bytes_each, count * bytes_each);
  };
  expect(blocks, encoding.block_bytes);
  expect(scales, encoding.scale_bytes);
  expect(biases, encoding.bias_bytes);
}

void StoredMatrix::read_row(size_t row, float* out) const {
  std::vector<uint8_t> buffer;
  encoding.decode(slice(row, 1).read(buffer), cols, out);
  require_unchanged();
}

void StoredMatrix::require_unchanged() const {
  for (const Place* place : {&blocks, &scales, &biases})
    if (place->file != nullptr) place->file->require_unchanged();
}

}  // namespace quoll
