#include "backend/ggml/feed_forward.h"

#include <cmath>

namespace quoll::ggml {

Tensor dense_network(const Graph& graph, const Gpu& gpu, const MlpWeights& weights, Tensor in) {
  return gpu.times(
      graph, weights.down,
      ggml_swiglu_split(graph, gpu.times(graph, weights.gate, in), gpu.times(graph, weights.up, in)));
}

Tensor shared_expert(const Graph& graph, const Gpu& gpu, const MlpWeights& weights,
                     const RouterWeights& router, Tensor in) {
  return ggml_mul(graph, dense_network(graph, gpu, weights, in),
                  ggml_sigmoid(graph, gpu.times(graph, router.shared_gate, in)));
}

Tensor through_experts(const Graph& graph, const Stack& stack, Tensor in, Tensor ids) {
  Tensor rows = graph.reshape(in, {extent(in, 0), 1, extent(in, 1)});
  Tensor inner = ggml_swiglu_split(graph, ggml_mul_mat_id(graph, stack.gate, rows, ids),
                                   ggml_mul_mat_id(graph, stack.up, rows, ids));
  return ggml_mul_mat_id(graph, stack.down, inner, ids);
}

Tensor weighted_sum(const Graph& graph, Tensor parts, Tensor weights) {
  Tensor weighted = ggml_mul(graph, parts, weights);
  std::vector<Tensor> terms;
  for (size_t i = 0; i < extent(weighted, 1); ++i) {
    terms.push_back(graph.view(weighted, i * weighted->nb[1], {extent(weighted, 0), extent(weighted, 2)},
                               {weighted->nb[2]}));
    graph.emit(terms.back());  // first, so that the additions follow each other and a device can fuse them
  }
  Tensor sum = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) sum = ggml_add(graph, sum, terms[i]);
  return sum;
}

// CUDA, Metal and Vulkan fuse the router into one kernel if it has exactly these nodes.
Tensor routed_experts(const Graph& graph, const Gpu& gpu, const Stack& stack, const RouterWeights& router,
                      Tensor in) {
  const FeedForwardShape& shape = gpu.model.feed_forward;
  const size_t rows = extent(in, 1);
  Tensor all = ggml_soft_max(graph, gpu.times(graph, router.experts, in));
  Tensor ids = ggml_argsort_top_k(graph, all, static_cast<int>(shape.experts_used));
  Tensor best = graph.reshape(ggml_get_rows(graph, graph.reshape(all, {1, shape.experts, rows}), ids),
                              {shape.experts_used, rows});
  constexpr float kMinHalf = 0x1p-14F;  // far below the sum of the best
  if (shape.renormalised)
    best = ggml_div(graph, best, ggml_clamp(graph, ggml_sum_rows(graph, best), kMinHalf, INFINITY));
  Tensor weights = graph.reshape(best, {1, shape.experts_used, rows});
  graph.emit(weights);
  return weighted_sum(graph, through_experts(graph, stack, in, ids), weights);
}

}  // namespace quoll::ggml
