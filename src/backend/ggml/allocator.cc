#include "backend/ggml/allocator.h"

#include <algorithm>

#include "base/out_of_memory.h"

namespace quoll::ggml {
namespace {

// Enough for the 35B with four sequences. Each costs the scheduler 20 kB of address space.
constexpr size_t kFirstMaxTensors = 16384;

}  // namespace

Allocator::Allocator(ggml_backend_t backend) : backends_{backend} {
  if (ggml_backend_dev_type(ggml_backend_get_device(backend)) != GGML_BACKEND_DEVICE_TYPE_CPU) {
    cpu_.reset(ggml_backend_dev_init(find_device("ggml-cpu"), nullptr));
    backends_.push_back(cpu_.get());
  }
  make_scheduler(kFirstMaxTensors);
}

void Allocator::make_scheduler(size_t tensors) {
  scheduler_.reset();
  scheduler_.reset(ggml_backend_sched_new(backends_.data(), nullptr, static_cast<int>(backends_.size()),
                                          tensors, false, false));
  max_tensors_ = tensors;
  bytes_ = 0;
  ++generation_;
}

void Allocator::note_result(bool fits) {
  const uint64_t now = fits ? ggml_backend_sched_get_buffer_size(scheduler_.get(), backends_.front()) : 0;
  if (std::exchange(bytes_, now) != now) ++generation_;
  if (!fits)
    throw OutOfMemory(Code::kSystem,
                      "The GPU has no room for a pass. Close other programs, or lower --ubatch-size.");
}

// With a graph of one large tensor and a view of it.
void Allocator::reserve(uint64_t bytes) {
  reserved_ = bytes;
  const Owned<ggml_context> context =
      make_context(2 * ggml_tensor_overhead() + ggml_graph_overhead_custom(2, false));
  ggml_cgraph* graph = ggml_new_graph_custom(context.get(), 2, false);
  Tensor all = new_tensor(context.get(), GGML_TYPE_F32, {bytes / sizeof(float)});
  ggml_build_forward_expand(graph, ggml_view_1d(context.get(), all, 1, 0));
  ggml_backend_sched_reset(scheduler_.get());
  ggml_backend_sched_set_tensor_backend(scheduler_.get(), all, backends_.front());
  note_result(ggml_backend_sched_reserve(scheduler_.get(), graph));
}

void Allocator::allocate(ggml_cgraph* graph) {
  const std::span nodes(ggml_graph_nodes(graph), static_cast<size_t>(ggml_graph_n_nodes(graph)));
  size_t tensors = nodes.size();
  for (Tensor node : nodes)
    tensors += static_cast<size_t>(
        std::ranges::count_if(node->src, [](Tensor input) { return input && input->op == GGML_OP_NONE; }));
  if (tensors > max_tensors_) make_scheduler(2 * tensors);

  // The scheduler would give a graph the layout of the one before, if only their counts and sizes agree.
  // Reserving the graph itself is no cure, as each call reorders it.
  reserve(reserved_);
  for (Tensor node : nodes) ggml_backend_sched_set_tensor_backend(scheduler_.get(), node, backends_.front());
  note_result(ggml_backend_sched_alloc_graph(scheduler_.get(), graph));
  if (ggml_backend_sched_get_n_splits(scheduler_.get()) != 1)
    throw std::logic_error("ggml has split a graph");
}

}  // namespace quoll::ggml
