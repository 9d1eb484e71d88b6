#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "backend/ggml/library.h"

namespace quoll::ggml {

using Tensor = ggml_tensor*;
using Shape = std::initializer_list<size_t>;  // innermost dimension first

struct Release {
  void operator()(ggml_context* context) const { ggml_free(context); }
  void operator()(ggml_backend_buffer_t buffer) const {
    if (!is_broken()) ggml_backend_buffer_free(buffer);
  }
  void operator()(ggml_backend_t backend) const {
    if (!is_broken()) ggml_backend_free(backend);
  }
  void operator()(ggml_backend_sched_t scheduler) const {
    if (!is_broken()) ggml_backend_sched_free(scheduler);
  }
};

template <class T>
using Owned = std::unique_ptr<T, Release>;

// With room to describe tensors and graphs, but none for their values.
Owned<ggml_context> make_context(size_t bytes);

Tensor new_tensor(ggml_context* context, ggml_type type, Shape shape);

inline size_t extent(Tensor tensor, size_t dimension) { return static_cast<size_t>(tensor->ne[dimension]); }

// Tensors that last as long as the back end. They start as zeros.
class TensorSet {
 public:
  TensorSet();

  Tensor add(ggml_type type, Shape shape);
  Tensor floats(Shape shape) { return add(GGML_TYPE_F32, shape); }

  // After the last add(). `purpose` names them in an error.
  void allocate(ggml_backend_t backend, ggml_backend_buffer_usage usage, std::string_view purpose);

 private:
  Owned<ggml_context> context_;
  Owned<ggml_backend_buffer> buffer_;
};

// These wait until the values have arrived. `first` counts items of the span's type.
template <class T>
void upload(Tensor to, std::span<T> values, size_t first = 0) {
  if (!values.empty()) ggml_backend_tensor_set(to, values.data(), first * sizeof(T), values.size_bytes());
}

template <class T>
void download(Tensor from, std::span<T> values, size_t first = 0) {
  if (!values.empty()) ggml_backend_tensor_get(from, values.data(), first * sizeof(T), values.size_bytes());
}

}  // namespace quoll::ggml
