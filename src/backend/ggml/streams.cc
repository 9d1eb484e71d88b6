#include "backend/ggml/streams.h"

namespace quoll::ggml {

Tensor in_each_stream(const Graph& graph, const Gpu& gpu, Tensor rows) {
  Tensor one = graph.reshape(rows, {gpu.model.hidden, 1, gpu.rows()});
  const auto count = static_cast<int64_t>(gpu.model.streams.count);
  return count == 1 ? one : ggml_repeat_4d(graph, one, one->ne[0], count, one->ne[2], 1);
}

Tensor norm_streams(const Graph& graph, const Gpu& gpu, Tensor streams, VectorId weights) {
  const size_t hidden = gpu.model.hidden, count = gpu.model.streams.count;
  Tensor factors = graph.reshape(gpu.weights[weights], {hidden, count});
  graph.emit(factors);  // first, so that a device can fuse the norm with its product
  return graph.norm(graph.reshape(streams, {hidden, count, gpu.rows()}), factors, gpu.model.norm_epsilon);
}

void read_streams(Graph& graph, const Gpu& gpu, const InputWeights& weights, RowsId streams, RowsId out) {
  const StreamGates& gates = *weights.gates;
  Tensor normed = norm_streams(graph, gpu, graph.get(streams), weights.norm);
  Tensor flat = graph.reshape(normed, {gpu.model.residual_width(), gpu.rows()});
  if (gates.inject)
    graph.set(kShares, ggml_scale(graph, ggml_sigmoid(graph, gpu.times(graph, *gates.inject, flat)), 2));
  Tensor gate = gpu.times(graph, gates.up, ggml_silu(graph, gpu.times(graph, gates.down, flat)));
#ifdef QUOLL_GGML_HAS_STREAM_KERNELS
  if (Tensor fused = ggml_dsv4_hc_pre_gated(graph, normed, ggml_reshape(graph, gate, normed), 1);
      gpu.supports(fused))
    return graph.set(out, fused);
#endif
  const size_t hidden = gpu.model.hidden;
  Tensor gated = ggml_mul(graph, ggml_sigmoid(graph, gate), flat);
  Tensor sum = graph.columns(gated, 0, hidden);
  for (size_t stream = 1; stream < gpu.model.streams.count; ++stream)
    sum = ggml_add(graph, sum, graph.columns(gated, stream * hidden, hidden));
  graph.set(out, sum);
}

void add_to_streams(Graph& graph, const Gpu& gpu, RowsId update, RowsId streams) {
  const size_t count = gpu.model.streams.count;
  const Shape flat = {gpu.model.residual_width(), gpu.rows()};
#ifdef QUOLL_GGML_HAS_STREAM_KERNELS
  Tensor each = graph.reshape(graph.get(streams), {gpu.model.hidden, count, gpu.rows()});
  if (Tensor fused = ggml_dsv4_hc_post(graph, graph.get(update), each, graph.get(kShares), nullptr);
      gpu.supports(fused))
    return graph.set(streams, graph.reshape(fused, flat));
#endif
  Tensor parts = ggml_mul(graph, in_each_stream(graph, gpu, graph.get(update)),
                          graph.reshape(graph.get(kShares), {1, count, gpu.rows()}));
  graph.add_to(streams, graph.reshape(parts, flat));
}

}  // namespace quoll::ggml
