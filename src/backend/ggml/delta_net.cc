#include "backend/ggml/delta_net.h"

#include <cmath>

#include "base/error.h"

namespace quoll::ggml {

DeltaNet::DeltaNet(Gpu& gpu, States& states) : gpu_(gpu), states_(states), shape_(gpu.model.delta_net) {
  if (shape_.key_dim != shape_.value_dim || shape_.taps < 2)
    throw Error(Code::kUnsupported, "ggml cannot compute a DeltaNet of this shape. Use --device none.");
}

DeltaNet::Inputs DeltaNet::in_replay_buffer(const Graph& graph, const DeltaNetWeights& weights, size_t run,
                                            size_t rows) const {
  const size_t first = weights.slot * states_.layout.inputs, heads = shape_.value_heads;
  return {states_.replay_buffer(graph, run, first, shape_.channels(), rows),
          states_.replay_buffer(graph, run, first + shape_.channels(), heads, rows),
          states_.replay_buffer(graph, run, first + shape_.channels() + heads, heads, rows)};
}

// Also moves the convolution's history on by the settled rows.
DeltaNet::Terms DeltaNet::prepare(const Graph& graph, const DeltaNetWeights& weights, const Inputs& inputs,
                                  size_t run, size_t settled) const {
  const auto [channels, alpha, beta] = inputs;
  const size_t rows = extent(channels, 1), kept = shape_.taps - 1, dim = shape_.key_dim;
  Tensor history =
      states_.state(graph, run, states_.layout.history_at(weights.slot), {kept, shape_.channels()});
  Tensor line = graph.join(history, ggml_transpose(graph, channels), 0);
  if (settled > 0) graph.store(graph.columns(line, settled, kept), history);
  Tensor mixed = ggml_silu(graph, ggml_ssm_conv(graph, line, gpu_.weights[weights.convolution]));

  const auto heads = [&](size_t first, size_t count) {
    return graph.view(mixed, first * dim * sizeof(float), {dim, count, rows},
                      {dim * sizeof(float), mixed->nb[1]});
  };
  // x / sqrt(sum of squares + 1e-6). ggml's own L2 norm treats its epsilon otherwise.
  const auto unit = [&](size_t first) {
    const auto size = static_cast<float>(dim);
    Tensor scaled = ggml_scale(graph, ggml_rms_norm(graph, heads(first, shape_.key_heads), 1e-6F / size),
                               1 / std::sqrt(size));
    if (shape_.heads_interleaved || shape_.key_heads == shape_.value_heads)
      return scaled;  // as ggml pairs heads
    Tensor repeated = ggml_repeat_4d(
        graph, graph.reshape(scaled, {dim, 1, shape_.key_heads, rows}), scaled->ne[0],
        static_cast<int64_t>(shape_.value_heads / shape_.key_heads), scaled->ne[1], scaled->ne[2]);
    return graph.reshape(repeated, {dim, shape_.value_heads, rows});
  };
  Tensor decay =
      ggml_mul(graph, ggml_softplus(graph, ggml_add(graph, alpha, gpu_.weights[weights.decay_bias])),
               gpu_.weights[weights.decay_rate]);
  return {unit(0), unit(shape_.key_heads), heads(2 * shape_.key_heads, shape_.value_heads),
          graph.reshape(decay, {1, shape_.value_heads, rows}),
          graph.reshape(ggml_sigmoid(graph, beta), {1, shape_.value_heads, rows})};
}

// Returns the outputs of some rows, and replaces `state` with the one after them.
Tensor DeltaNet::apply_rule(const Graph& graph, const Terms& terms, size_t first, size_t count,
                            Tensor& state) const {
  Terms own = terms;
  for (Tensor& term : own) term = graph.slice(term, 3, first, count);
  Tensor result = graph.delta_rule(own, state);
  state = graph.view(result, count * shape_.value_width() * sizeof(float),
                     {shape_.value_width() * shape_.key_dim});
  return graph.first(result, {shape_.value_dim, shape_.value_heads, count});
}

Tensor DeltaNet::advance(const Graph& graph, const DeltaNetWeights& weights, const Inputs& inputs, size_t run,
                         size_t settled) const {
  const Terms terms = prepare(graph, weights, inputs, run, settled);
  const GpuStateLayout& layout = states_.layout;
  Tensor home = states_.state(graph, run, layout.history_at(weights.slot) + layout.history,
                              {shape_.value_width() * shape_.key_dim});
  Tensor state = home;
  Tensor out = nullptr;
  if (settled > 0) {
    out = apply_rule(graph, terms, 0, settled, state);
    state = graph.store(state, home);  // a GPU may fuse the two, and leave the rule's own copy unwritten
  }
  const size_t drafts = extent(inputs[0], 1) - settled;
  return drafts == 0 ? out : graph.join(out, apply_rule(graph, terms, settled, drafts, state), 2);
}

void DeltaNet::add(const DeltaNetWeights& weights, RowsId in, RowsId sum) {
  states_.will_write();
  const auto build = [=, this](Graph& graph) {
    const auto project = [&](MatrixId matrix) { return gpu_.times(graph, matrix, graph.get(in)); };
    const Inputs all = {project(weights.qkv), project(weights.alpha), project(weights.beta)};
    Tensor mixed = nullptr;
    for (size_t index = 0; index < gpu_.batch->runs.size(); ++index) {
      const Run& run = gpu_.batch->runs[index];
      const size_t settled = run.rows - run.unverified;
      Inputs own = all;
      for (Tensor& input : own) input = graph.slice(input, 2, run.first_row, run.rows);
      if (run.unverified > 0) {
        const Inputs replay_buffer = in_replay_buffer(graph, weights, index, run.unverified);
        for (size_t i = 0; i < own.size(); ++i)
          graph.store(graph.slice(own[i], 2, settled, run.unverified), replay_buffer[i]);
      }
      mixed = graph.join(mixed, advance(graph, weights, own, index, settled), 2);
      graph.emit(mixed);
    }
    const Shape flat = {shape_.value_width(), gpu_.rows()};
    Tensor gate = project(weights.gate);
    Tensor normed = graph.reshape(gpu_.norm(graph, mixed, weights.output_norm), flat);
    Tensor gated = shape_.sigmoid_gate ? ggml_mul(graph, normed, ggml_sigmoid(graph, gate))
                                       : ggml_swiglu_split(graph, gate, normed);
    graph.add_to(sum, gpu_.times(graph, weights.output, gated));
  };
  gpu_.runner.record("delta net", build, weights.slot, in, sum);
}

void DeltaNet::replay(const DeltaNetWeights& weights, size_t rows) {
  const auto build = [=, this](Graph& graph) {
    Inputs inputs = in_replay_buffer(graph, weights, 0, rows);
    for (Tensor& input : inputs) input = ggml_cont(graph, input);
    advance(graph, weights, inputs, 0, rows);
  };
  gpu_.runner.record("replay", build, weights.slot);
}

}  // namespace quoll::ggml
