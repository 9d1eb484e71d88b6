#include "backend/ggml/tensors.h"

#include <algorithm>
#include <array>
#include <new>

#include "base/out_of_memory.h"

namespace quoll::ggml {
namespace {

constexpr size_t kMaxTensors = 16384;  // in a set; a layer has about twenty

}  // namespace

Owned<ggml_context> make_context(size_t bytes) {
  Owned<ggml_context> context(ggml_init({.mem_size = bytes, .mem_buffer = nullptr, .no_alloc = true}));
  if (context == nullptr) throw std::bad_alloc();
  return context;
}

Tensor new_tensor(ggml_context* context, ggml_type type, Shape shape) {
  std::array<int64_t, GGML_MAX_DIMS> extents{};
  std::ranges::copy(shape, extents.begin());
  return ggml_new_tensor(context, type, static_cast<int>(shape.size()), extents.data());
}

TensorSet::TensorSet() : context_(make_context(kMaxTensors * ggml_tensor_overhead())) {}

Tensor TensorSet::add(ggml_type type, Shape shape) { return new_tensor(context_.get(), type, shape); }

void TensorSet::allocate(ggml_backend_t backend, ggml_backend_buffer_usage usage, std::string_view purpose) {
  buffer_.reset(ggml_backend_alloc_ctx_tensors(context_.get(), backend));
  if (buffer_ == nullptr)
    throw OutOfMemory(Code::kSystem,
                      "The GPU has no room for {}. Close other programs, or raise --fit-target.", purpose);
  ggml_backend_buffer_set_usage(buffer_.get(), usage);
  ggml_backend_buffer_clear(buffer_.get(), 0);
}

}  // namespace quoll::ggml
