#pragma once

#include <memory>
#include <mutex>

#include "backend/ggml/runner.h"
#include "backend/ggml/weights.h"
#include "backend/gpu/gpu_backend.h"

namespace quoll::ggml {

// What the GPU's operations share.
struct Gpu {
  Gpu(const Device& device, const GpuRoom& given, Plan shapes, size_t threads)
      : plan(std::move(shapes)), room(given), runner(device.name, threads, mutex) {}

  const Plan plan;
  const GpuRoom room;
  const std::shared_ptr<std::mutex> mutex = std::make_shared<std::mutex>();
  Runner runner;
  Weights weights;
  TensorSet memory;  // states, inputs and outputs
  const Batch* batch = nullptr;

  size_t rows() const { return batch->tokens.size(); }
  Tensor times(const Graph& graph, MatrixId matrix, Tensor in) const {
    return ggml_mul_mat(graph, weights[matrix], in);
  }
  Tensor norm(const Graph& graph, Tensor in, VectorId by) const {
    return graph.norm(in, weights[by], plan.norm_epsilon);
  }
};

}  // namespace quoll::ggml
