#pragma once

#include <vector>

#include "backend/backend.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "formats/stored_matrix.h"
#include "kernels/kernels.h"

namespace quoll {

// What a matrix takes among others, so that each starts a cache line.
inline size_t footprint(const PackedMatrix& matrix) { return round_up(matrix.bytes(), 64); }

// Writes some tiles of `matrix`. `bytes` are those of their rows in `source`.
void repack_tiles(const Kernels& kernels, const StoredMatrix& source, const StoredBytes& bytes,
                  const PackedMatrix& matrix, size_t first_tile, size_t tiles);

// A model's weights in the kernels' layout, in one block of memory.
class WeightStore {
 public:
  explicit WeightStore(bool resolve_codebooks) : resolve_codebooks_(resolve_codebooks) {}

  // Only notes the matrix. load() leaves a streamed one in its file, so it can be multiplied only while it is
  // lent some memory.
  enum class Residence { kMemory, kStreamed, kFile };
  MatrixId add(const StoredMatrix& matrix, Residence residence = Residence::kMemory);
  VectorId add(std::vector<float> values);
  void lend(MatrixId id, uint8_t* memory) { matrices_[static_cast<size_t>(id)].data = memory; }

  // Also narrows F32 matrices that hold only BF16 values.
  void load(const Kernels& kernels, ThreadPool& pool);

  bool stays_in_file(MatrixId id) const { return residences_[static_cast<size_t>(id)] == Residence::kFile; }
  std::vector<uint64_t> matrix_bytes() const;  // as in Footprint

  // Until load(), or for good if any matrix is streamed.
  const StoredMatrix& source(MatrixId id) const { return sources_[static_cast<size_t>(id)]; }
  const PackedMatrix& operator[](MatrixId id) const { return matrices_[static_cast<size_t>(id)]; }
  const float* operator[](VectorId id) const { return vectors_[static_cast<size_t>(id)].data(); }

 private:
  bool resolve_codebooks_;
  std::vector<StoredMatrix> sources_;
  std::vector<PackedMatrix> matrices_;
  std::vector<Residence> residences_;
  std::vector<std::vector<float>> vectors_;
  Memory memory_;
};

}  // namespace quoll
