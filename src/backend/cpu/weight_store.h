#pragma once

#include <vector>

#include "backend/backend.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "formats/stored_matrix.h"
#include "kernels/kernels.h"

namespace quoll {

// A model's weights in the kernels' layout, in one block of memory.
class WeightStore {
 public:
  explicit WeightStore(bool resolve_codebooks) : resolve_codebooks_(resolve_codebooks) {}

  // Only notes the matrix; load() reads all of them.
  MatrixId add(const StoredMatrix& matrix);
  VectorId add(std::vector<float> values);
  void load(const Kernels& kernels, ThreadPool& pool);

  const StoredMatrix& source(MatrixId id) const { return sources_[static_cast<size_t>(id)]; }  // until load()
  const PackedMatrix& operator[](MatrixId id) const { return matrices_[static_cast<size_t>(id)]; }
  const float* operator[](VectorId id) const { return vectors_[static_cast<size_t>(id)].data(); }

 private:
  Encoding held_as(const StoredMatrix& matrix) const;

  bool resolve_codebooks_;
  std::vector<StoredMatrix> sources_;
  std::vector<PackedMatrix> matrices_;
  std::vector<std::vector<float>> vectors_;
  Memory memory_;
};

}  // namespace quoll
