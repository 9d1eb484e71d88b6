#pragma once

#include <optional>
#include <vector>

#include "backend/ggml/tensors.h"
#include "backend/weight_map.h"
#include "base/thread_pool.h"

namespace quoll::ggml {

// Experts of one layer: [columns, rows, expert].
struct Stack {
  Tensor gate = nullptr, up = nullptr, down = nullptr;
};

// A model's weights on the device.
class Weights {
 public:
  // These only note the values; load() reads them.
  std::vector<uint64_t> add(const WeightMap& map);  // first, without routed experts; returns matrix_bytes
  MatrixId add(const StoredMatrix& matrix);
  VectorId add(std::vector<float> values, Shape shape);
  Stack add_stack(std::span<const MlpWeights> experts, size_t count);  // of the first `count`
  void load(ggml_backend_t backend, ThreadPool& pool);

  // Puts another expert in a place of a stack. Returns its bytes.
  uint64_t replace(const Stack& stack, size_t place, const MlpWeights& expert);

  const StoredMatrix& source(MatrixId id) const { return matrices_[static_cast<size_t>(id)].source; }
  Tensor operator[](MatrixId id) const { return matrices_[static_cast<size_t>(id)].tensor; }
  Tensor operator[](VectorId id) const { return vectors_[static_cast<size_t>(id)].tensor; }

 private:
  struct Matrix {
    StoredMatrix source;
    Tensor tensor = nullptr;
    size_t offset = 0;  // in bytes
  };

  struct Vector {
    std::vector<float> values;
    Tensor tensor;
  };

  Tensor add_tensor(const StoredMatrix& matrix, size_t count);
  void queue(const StoredMatrix& matrix, Tensor tensor, size_t offset);

  TensorSet tensors_;
  std::vector<Matrix> matrices_, pieces_;
  std::vector<Vector> vectors_;
  std::vector<StoredMatrix> converted_;  // one of each tensor whose type is not its file's
  std::vector<uint8_t> buffer_;
};

}  // namespace quoll::ggml
