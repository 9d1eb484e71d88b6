#pragma once

#include "backend/ggml/gpu.h"

namespace quoll::ggml {

Tensor dense_network(const Graph& graph, const Gpu& gpu, const MlpWeights& weights, Tensor in);

// Scaled by its gate.
Tensor shared_expert(const Graph& graph, const Gpu& gpu, const MlpWeights& weights,
                     const RouterWeights& router, Tensor in);

// Each row of `in` through the experts that `ids`, [any, rows], names. The result is [hidden, any, rows].
Tensor through_experts(const Graph& graph, const Stack& stack, Tensor in, Tensor ids);

// From [hidden, any, rows] and [1, any, rows] to [hidden, rows].
Tensor weighted_sum(const Graph& graph, Tensor parts, Tensor weights);

// The router and its experts, where the device has all of them.
Tensor routed_experts(const Graph& graph, const Gpu& gpu, const Stack& stack, const RouterWeights& router,
                      Tensor in);

}  // namespace quoll::ggml
