#include "backend/cpu/weight_store.h"

#include <algorithm>

#include "base/bytes.h"

namespace quoll {
namespace {

// Read at once: large enough for a disk, small enough to be repacked from the cache.
constexpr size_t kReadBytes = size_t{256} << 10;

// Converters store routers as F32 although they were trained in BF16, and half the bytes will do.
bool is_widened_bf16(const StoredMatrix& matrix) {
  if (matrix.encoding.family != Family::kF32) return false;
  std::vector<uint8_t> buffer;
  for (size_t first = 0; first < matrix.rows; first += kTileRows) {
    const StoredMatrix part = matrix.slice(first, std::min(kTileRows, matrix.rows - first));
    const uint8_t* values = part.read(buffer).blocks;
    for (size_t i = 0; i < part.rows * part.cols; ++i)
      if (load_bytes<uint16_t>(values + 4 * i) != 0) return false;
  }
  return true;
}

}  // namespace

void repack_tiles(const Kernels& kernels, const StoredMatrix& source, const StoredBytes& bytes,
                  const PackedMatrix& matrix, size_t first_tile, size_t tiles) {
  for (size_t i = 0; i < tiles; ++i)
    kernels.repack(source.encoding, source.encoding.advance(bytes, i * kTileRows * source.cols),
                   std::min(kTileRows, source.rows - (first_tile + i) * kTileRows), matrix, first_tile + i);
}

MatrixId WeightStore::add(const StoredMatrix& matrix, Residence residence) {
  const bool resolves = resolve_codebooks_ && matrix.encoding.family == Family::kCodebook;
  sources_.push_back(matrix);
  matrices_.push_back({resolves ? matrix.encoding.resolved() : matrix.encoding, matrix.rows, matrix.cols});
  residences_.push_back(residence);
  return static_cast<MatrixId>(matrices_.size() - 1);
}

std::vector<uint64_t> WeightStore::matrix_bytes() const {
  std::vector<uint64_t> bytes(matrices_.size());
  for (size_t index = 0; index < bytes.size(); ++index)
    if (residences_[index] != Residence::kFile) bytes[index] = matrices_[index].bytes();
  return bytes;
}

VectorId WeightStore::add(std::vector<float> values) {
  vectors_.push_back(std::move(values));
  return static_cast<VectorId>(vectors_.size() - 1);
}

void WeightStore::load(const Kernels& kernels, ThreadPool& pool) {
  size_t total = 0;
  for (size_t index = 0; index < matrices_.size(); ++index) {
    if (residences_[index] != Residence::kFile && is_widened_bf16(sources_[index]))
      matrices_[index].encoding = kBF16Encoding;
    if (residences_[index] == Residence::kMemory) total += footprint(matrices_[index]);
  }
  memory_ = Memory(total, Memory::Pages::kHuge);

  struct Piece {
    size_t matrix, first_tile, tiles;
  };
  std::vector<Piece> pieces;
  uint8_t* next = memory_.data();
  for (size_t index = 0; index < matrices_.size(); ++index) {
    if (residences_[index] != Residence::kMemory) continue;
    PackedMatrix& matrix = matrices_[index];
    matrix.data = next;
    next += footprint(matrix);
    const size_t step = ceil_div(kReadBytes, matrix.tile_bytes());
    for (size_t tile = 0; tile < matrix.tiles(); tile += step)
      pieces.push_back({index, tile, std::min(step, matrix.tiles() - tile)});
  }

  const auto load_piece = [&](const Piece& piece, std::vector<uint8_t>& buffer) {
    const StoredMatrix& source = sources_[piece.matrix];
    const size_t first_row = piece.first_tile * kTileRows;
    const size_t rows = std::min(piece.tiles * kTileRows, source.rows - first_row);
    repack_tiles(kernels, source, source.slice(first_row, rows).read(buffer), matrices_[piece.matrix],
                 piece.first_tile, piece.tiles);
  };
  // Threads work far apart, or they would wait for each other to fault the same huge page in.
  const size_t per_task = std::clamp<size_t>(pieces.size() / (8 * pool.size()), 1, 128);
  std::vector<std::vector<uint8_t>> buffers(pool.size());
  pool.run(ceil_div(pieces.size(), per_task), [&](size_t task, size_t thread) {
    for (size_t i = task * per_task; i < std::min((task + 1) * per_task, pieces.size()); ++i)
      load_piece(pieces[i], buffers[thread]);
  });
  if (std::ranges::count(residences_, Residence::kStreamed) == 0) sources_ = std::vector<StoredMatrix>();
}

}  // namespace quoll
