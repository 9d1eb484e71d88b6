#include "backend/ggml/mtp_input.h"

#include "backend/ggml/streams.h"

namespace quoll::ggml {

MtpInput::MtpInput(Gpu& gpu, States& states)
    : gpu_(gpu), states_(states), width_(gpu.model.residual_width()) {
  for (size_t run = 0; run < gpu.budget.sequences; ++run) given_.push_back(gpu.memory.floats({width_}));
}

Tensor MtpInput::kept(const Graph& graph, size_t run) const {
  return states_.state(graph, run, states_.layout.hidden_at, {width_});
}

void MtpInput::join(const MtpInputWeights& weights, RowsId embedded, RowsId hidden, RowsId out) {
  const std::vector<Run>& runs = gpu_.batch->runs;
  for (size_t i = 0; i < runs.size(); ++i) upload(given_[i], runs[i].hidden_before);
  const auto build = [=, this, &runs](Graph& graph) {
    Tensor before = nullptr;
    lines_.clear();
    for (size_t i = 0; i < runs.size(); ++i) {
      lines_.push_back(graph.join(runs[i].hidden_before.empty() ? kept(graph, i) : given_[i],
                                  graph.slice(graph.get(hidden), 2, runs[i].first_row, runs[i].rows), 1));
      before = graph.join(before, graph.slice(lines_[i], 2, 0, runs[i].rows), 1);
    }
    const Shape each = {gpu_.model.hidden, gpu_.model.streams.count * gpu_.rows()};
    Tensor tokens = graph.reshape(
        in_each_stream(graph, gpu_, gpu_.norm(graph, graph.get(embedded), weights.embedding_norm)), each);
    Tensor streams = graph.reshape(norm_streams(graph, gpu_, before, weights.hidden_norm), each);
    Tensor joined = weights.hidden_projection
                        ? ggml_add(graph, gpu_.times(graph, weights.projection, tokens),
                                   gpu_.times(graph, *weights.hidden_projection, streams))
                        : gpu_.times(graph, weights.projection, graph.join(tokens, streams, 0));
    graph.set(out, graph.reshape(joined, {width_, gpu_.rows()}));
  };
  gpu_.runner.record("join hidden", build, embedded, hidden, out);
}

void MtpInput::keep(RowsId hidden) {
  states_.will_write();
  const auto build = [=, this](Graph& graph) {
    for (size_t i = 0; i < gpu_.batch->runs.size(); ++i) {
      const Run& run = gpu_.batch->runs[i];
      const size_t settled = run.rows - run.unverified;
      if (settled > 0) graph.store(graph.slice(lines_[i], 2, settled, 1), kept(graph, i));
      if (run.unverified > 0)
        graph.store(graph.slice(lines_[i], 2, settled + 1, run.unverified),
                    states_.replay_buffer(graph, i, states_.layout.replay_hidden_at, width_, run.unverified));
    }
  };
  gpu_.runner.record("keep hidden", build, hidden);
}

void MtpInput::replay(size_t rows) {
  gpu_.runner.record("replay hidden", [=, this](Graph& graph) {
    const size_t last = (rows - 1) * states_.layout.replay_row + states_.layout.replay_hidden_at;
    graph.store(states_.replay_buffer(graph, 0, last, width_, 1), kept(graph, 0));
  });
}

}  // namespace quoll::ggml
