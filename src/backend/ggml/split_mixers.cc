#include "backend/ggml/split_mixers.h"

#include "backend/gpu/host_share.h"

namespace quoll::ggml {

SplitMixers::SplitMixers(Gpu& gpu, const CpuOptions& cpu)
    : gpu_(gpu),
      shape_(host_share(gpu.model)),
      cpu_(cpu),
      passing_(gpu.memory.floats({passing_width(gpu.model), gpu.model.max_rows})) {}

Footprint SplitMixers::load(const WeightMap& weights) {
  WeightMap own = weights;
  for (WeightMap::Matrix& matrix : own.matrices)
    if (!matrix.stays_on_host) matrix.layer = WeightMap::kAbsent;
  cpu_.load(shape_, own);
  attention_.emplace(cpu_, shape_);
  if (!shape_.ngrams.tables.empty()) {
    ngrams_.emplace(cpu_, shape_, weights);
    streams_.emplace(shape_.max_rows, shape_.residual_width());
  }
  return {cpu_state_sizes(shape_), cpu_.weights.matrix_bytes()};
}

void SplitMixers::begin(const Batch& batch) {
  batch_ = &batch;
  attention_->begin(batch);
}

void SplitMixers::fetch(size_t first_col, size_t cols, const Activations& to) {
  gpu_.runner.start(Runner::Then::kMore);
  gpu_.runner.wait();
  rows_.resize(gpu_.rows() * cols);
  download(passing_, std::span(rows_));
  cpu_.for_each_row(gpu_.rows(),
                    [&](size_t row) { std::copy_n(&rows_[row * cols], cols, to.row(row) + first_col); });
}

void SplitMixers::send(const Activations& from) {
  rows_.resize(gpu_.rows() * from.cols());
  from.copy_to(rows_);
  upload(passing_, std::span(rows_));
}

void SplitMixers::project(const AttentionWeights& weights, RowsId in, bool with_queries) {
  const std::vector<Cpu::Projection> all = attention_->projections(weights, with_queries);
  const size_t first_col = all.front().first_col;
  const size_t cols = all.back().first_col + extent(gpu_.weights[all.back().matrix], 1) - first_col;
  const auto build = [=, this](Graph& graph) {
    Tensor joined = nullptr;  // from the narrow end, which copies the least
    for (auto one = all.rbegin(); one != all.rend(); ++one) {
      Tensor product = gpu_.times(graph, one->matrix, graph.get(in));
      joined = joined == nullptr ? product : graph.join(product, joined, 0);
    }
    graph.store(joined, passing(graph, cols));
  };
  gpu_.runner.record("project", build, weights.key, in, with_queries);
  fetch(first_col, cols, attention_->projected());
}

void SplitMixers::add_attention(const AttentionWeights& weights, RowsId in, RowsId sum) {
  project(weights, in, true);
  const Activations& mixed = attention_->mix_projected(weights);
  send(mixed);
  const auto build = [=, this, cols = mixed.cols()](Graph& graph) {
    graph.add_to(sum, gpu_.times(graph, weights.output, passing(graph, cols)));
  };
  gpu_.runner.record("add mixed", build, weights.output, sum);
}

void SplitMixers::store_keys(const AttentionWeights& weights, RowsId in) {
  project(weights, in, false);
  attention_->store_projected(weights);
}

void SplitMixers::add_ngrams(const NgramWeights& weights, RowsId streams) {
  const size_t cols = shape_.residual_width();
  gpu_.runner.record(
      "pass streams", [=, this](Graph& graph) { graph.store(graph.get(streams), passing(graph, cols)); },
      streams);
  fetch(0, cols, *streams_);
  ngrams_->add(weights, *batch_, *streams_);
  send(*streams_);
  gpu_.runner.record(
      "take streams", [=, this](Graph& graph) { graph.set(streams, ggml_cont(graph, passing(graph, cols))); },
      streams);
}

void SplitMixers::replay(std::span<const Layer> layers, const Buffer& replay_buffer, size_t rows,
                         Buffer& recurrent) const {
  for (const Layer& layer : layers)
    if (layer.ngrams) ngrams_->replay(*layer.ngrams, replay_buffer, rows, recurrent);
}

}  // namespace quoll::ggml
