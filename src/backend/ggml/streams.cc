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
  const size_t hidden = gpu.model.hidden, count = gpu.model.streams.count;
  const float mean = 1 / static_cast<float>(count);
  const StreamGates& gates = *weights.gates;
  Tensor normed =
      graph.reshape(norm_streams(graph, gpu, graph.get(streams), weights.norm), {count * hidden, gpu.rows()});
  const auto project = [&](MatrixId matrix) {
    return ggml_scale(graph, gpu.times(graph, matrix, normed), mean);
  };
  if (gates.inject) graph.set(kShares, ggml_scale(graph, ggml_sigmoid(graph, project(*gates.inject)), 2));
  Tensor gated = ggml_mul(
      graph, ggml_sigmoid(graph, gpu.times(graph, gates.up, ggml_silu(graph, project(gates.down)))), normed);
  Tensor sum = graph.columns(gated, 0, hidden);
  for (size_t stream = 1; stream < count; ++stream)
    sum = ggml_add(graph, sum, graph.columns(gated, stream * hidden, hidden));
  graph.set(out, ggml_scale(graph, sum, mean));
}

void add_to_streams(Graph& graph, const Gpu& gpu, RowsId update, RowsId streams) {
  Tensor parts = ggml_mul(graph, in_each_stream(graph, gpu, graph.get(update)),
                          graph.reshape(graph.get(kShares), {1, gpu.model.streams.count, gpu.rows()}));
  graph.add_to(streams, graph.reshape(parts, {gpu.model.residual_width(), gpu.rows()}));
}

}  // namespace quoll::ggml
