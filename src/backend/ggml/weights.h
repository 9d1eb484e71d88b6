#pragma once

#include <optional>
#include <vector>

#include "backend/backend.h"
#include "backend/ggml/tensors.h"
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
  MatrixId add(const StoredMatrix& matrix);
  MatrixId add_unread(const StoredMatrix& matrix);  // stays in its file
  VectorId add(std::vector<float> values, Shape shape);
  Stack add_stack(std::span<const StoredMlp> experts, size_t count);  // of the first `count`
  void load(ggml_backend_t backend, ThreadPool& pool);

  // Puts another expert in a place of a stack.
  void replace(const Stack& stack, size_t place, const StoredMlp& expert);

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
