#pragma once

#include <memory>
#include <mutex>

#include "backend/ggml/runner.h"
#include "backend/ggml/weights.h"
#include "backend/gpu/gpu_backend.h"
#include "backend/gpu/slots.h"

namespace quoll::ggml {

// What the GPU's operations share.
struct Gpu {
  Gpu(const Device& device, const GpuBudget& given, ModelShape shapes, size_t threads)
      : model(std::move(shapes)),
        budget(given),
        is_in_ram(device.is_in_ram()),
        runner(device, threads, mutex) {}

  const ModelShape model;
  const GpuBudget budget;
  const bool is_in_ram;
  const std::shared_ptr<std::mutex> mutex = std::make_shared<std::mutex>();
  Runner runner;
  Weights weights;
  TensorSet memory;  // states, inputs and outputs
  const Batch* batch = nullptr;

  // Where part of a slot lies on the device.
  struct Extent {
    Tensor tensor;
    size_t offset, bytes;
  };

  // Slots for sequences' buffers, each of which is its extents laid end to end.
  std::unique_ptr<Slots> make_slots(size_t count,
                                    const std::function<std::vector<Extent>(size_t slot)>& extents_of) const;

  size_t rows() const { return batch->tokens.size(); }
  bool supports(Tensor node) const { return ggml_backend_supports_op(runner.backend(), node); }
  Tensor times(const Graph& graph, MatrixId matrix, Tensor in) const {
    return ggml_mul_mat(graph, weights[matrix], in);
  }
  Tensor norm(const Graph& graph, Tensor in, VectorId by) const {
    return graph.norm(in, weights[by], model.norm_epsilon);
  }
};

}  // namespace quoll::ggml
