#include "backend/cpu/cpu_backend.h"

#include <fmt/format.h>

#include <map>
#include <mutex>
#include <optional>

#include "backend/cpu/attention.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/delta_net.h"
#include "backend/cpu/feed_forward.h"
#include "backend/cpu/head.h"
#include "backend/cpu/host_buffer.h"
#include "backend/cpu/mtp_input.h"
#include "backend/cpu/ngrams.h"
#include "backend/cpu/streams.h"

namespace quoll {
namespace {

// Cuts each run down to its last row, or to all from the first that asks for a result. Returns the rows that
// are left, by their old numbers.
std::vector<size_t> keep_read_rows(Batch& batch) {
  std::vector<size_t> kept;
  for (Run& run : batch.runs) {
    const size_t end = run.first_row + run.rows;
    size_t first = end - 1;
    for (const auto* rows : {&batch.logit_rows, &batch.hidden_rows})
      if (const auto row = std::ranges::lower_bound(*rows, run.first_row); row != rows->end())
        first = std::min(first, *row);
    run = {.first_row = kept.size(),
           .rows = end - first,
           .past = run.past + first - run.first_row,
           .pages = run.pages};
    while (first < end) kept.push_back(first++);
  }
  for (auto* rows : {&batch.logit_rows, &batch.hidden_rows})
    for (size_t& row : *rows) row = static_cast<size_t>(std::ranges::lower_bound(kept, row) - kept.begin());
  const auto select = [&](auto& by_row) {
    for (size_t i = 0; i < kept.size(); ++i) by_row[i] = by_row[kept[i]];
    by_row.resize(kept.size());
  };
  select(batch.tokens);
  select(batch.embeddings);
  select(batch.positions);
  return kept;
}

// Runs each operation at once.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const CpuOptions& options) : cpu_(options) {}

  std::string description() const override {
    const size_t threads = cpu_.pool.size();
    return fmt::format("CPU, {}, {} thread{}", cpu_.kernels.name, threads, threads == 1 ? "" : "s");
  }

  std::string arithmetic() const override { return fmt::format("cpu {}", arithmetic_name(cpu_.kernels)); }

  ExpertTraffic traffic() const override { return {cpu_.experts ? cpu_.experts->traffic() : CacheTraffic()}; }

  Footprint load(const ModelShape& shape, const WeightMap& weights) override {
    cpu_.load(shape, weights);
    Footprint footprint = make_operations(shape, weights);
    if (head_) head_->fill_copy(weights.matrices[static_cast<size_t>(*weights.head)]);
    return footprint;
  }

  // In place of load().
  Footprint measure(const ModelShape& shape, const WeightMap& weights) {
    cpu_.add_matrices(shape, weights);
    Footprint footprint;
    footprint.scratch_bytes = Memory::dry_run([&] {
      cpu_.make_expert_cache(shape, weights);
      footprint = make_operations(shape, weights);
    });
    return footprint;
  }

  std::unique_ptr<Buffer> allocate(BufferKind /*kind*/, size_t bytes) override {
    return std::make_unique<HostBuffer>(bytes);
  }

  void begin(const Batch& batch) override {
    batch_ = &batch;
    if (attention_) attention_->begin(batch);
  }

  void embed(RowsId out) override {
    cpu_.for_each_row(row_count(), [&](size_t row) {
      const auto token = static_cast<size_t>(batch_->tokens[row]);
      if (!batch_->embeddings[row].empty())
        std::ranges::copy(batch_->embeddings[row], at(out).row(row));
      else if (cpu_.weights.stays_in_file(embedding_))
        cpu_.weights.source(embedding_).read_row(token, at(out).row(row));
      else
        cpu_.kernels.decode_row(cpu_.weights[embedding_], token, at(out).row(row));
      for (size_t col = model_.hidden; col < at(out).cols(); col += model_.hidden)
        std::copy_n(at(out).row(row), model_.hidden, at(out).row(row) + col);
    });
  }

  void rms_norm(RowsId in, VectorId weight, RowsId out) override { normalise(at(in), weight, at(out)); }

  void add_attention(const AttentionWeights& weights, RowsId in, RowsId sum) override {
    attention_->add(weights, at(in), at(sum));
  }

  void add_delta_net(const DeltaNetWeights& weights, RowsId in, RowsId sum) override {
    delta_net_->add(weights, *batch_, at(in), at(sum));
  }

  void add_mlp(const MlpWeights& weights, RowsId in, RowsId sum) override {
    feed_forward_->add_dense(weights, row_count(), at(in), at(sum));
  }

  void add_experts(const Layer& layer, RowsId in, RowsId sum) override {
    if (const auto next = next_layers_.find(layer.router.experts);
        next != next_layers_.end() && predicts_experts())
      cpu_.experts->expect_later(predict_experts(next->second, RowsId::kResidual));
    feed_forward_->add_experts(layer, row_count(), at(in), at(sum));
  }

  PassResults head(RowsId in) override {
    head_->compute(*batch_, at(in));
    PassResults results;
    for (size_t i = 0; i < batch_->logit_rows.size(); ++i) {
      results.logits.push_back(head_->logits(i));
      results.has_estimates.push_back(head_->has_estimates());
    }
    const Activations& hidden = at(batch_->hidden_from.value_or(in));
    for (const size_t row : batch_->hidden_rows) results.hidden.emplace_back(hidden.row(row), hidden.cols());
    return results;
  }

  void read_streams(const InputWeights& weights, RowsId streams, RowsId out) override {
    streams_->read(weights, row_count(), at(streams), at(out));
  }

  void clear(RowsId rows) override {
    cpu_.for_each_row(row_count(),
                      [&](size_t row) { std::fill_n(at(rows).row(row), at(rows).cols(), 0.0F); });
  }

  void add_to_streams(RowsId update, RowsId streams) override {
    streams_->add(row_count(), at(update), at(streams));
  }

  void add_ngrams(const NgramWeights& weights, RowsId streams) override {
    ngrams_->add(weights, *batch_, at(streams));
  }
  void expect_ngrams(const NgramWeights& weights) override { ngrams_->expect(weights, *batch_); }

  void expect_experts(const Layer& layer, RowsId x) override {
    if (predicts_experts()) cpu_.experts->expect(predict_experts(layer, x));
  }

  // The rows that stay write their keys and values a second time, so this pays only if most go.
  void drop_unread_rows(const Layer& last, RowsId x, RowsId scratch) override {
    const auto* attention = std::get_if<AttentionWeights>(&last.mixer);
    if (attention == nullptr || row_count() <= 2 * batch_->logit_rows.size()) return;
    narrowed_ = *batch_;
    const std::vector<size_t> kept = keep_read_rows(narrowed_);
    if (row_count() <= 2 * kept.size()) return;
    preview(last.mixer_input, at(x), at(scratch));
    store_keys(*attention, scratch);
    for (size_t i = 0; i < kept.size(); ++i)
      if (kept[i] != i) std::copy_n(at(x).row(kept[i]), at(x).cols(), at(x).row(i));
    begin(narrowed_);
  }

  std::vector<float> routing_margins() const override { return feed_forward_->routing_margins(); }

  void read_rows(RowsId rows, std::span<float> out) override { at(rows).copy_to(out); }
  void write_rows(RowsId rows, std::span<const float> in) override {
    at(rows).copy_from(in);
    if (rows != RowsId::kResidual) cpu_.quantize(at(rows), row_count());
  }

  void join_hidden(const MtpInputWeights& weights, RowsId embedded, RowsId hidden, RowsId out) override {
    mtp_input_->join(weights, *batch_, at(embedded), at(hidden), at(out));
  }

  void store_keys(const AttentionWeights& weights, RowsId in) override { attention_->store(weights, at(in)); }
  void keep_hidden(RowsId hidden) override { mtp_input_->keep(*batch_, at(hidden)); }

  void make_exact(size_t index, size_t count, std::span<const uint64_t> among) override {
    head_->make_exact(index, count, among);
  }

  void replay(std::span<const Layer> layers, const Buffer& replay_buffer, size_t rows,
              Buffer& recurrent) override {
    for (const Layer& layer : layers) {
      if (layer.ngrams) ngrams_->replay(*layer.ngrams, replay_buffer, rows, recurrent);
      if (const auto* weights = std::get_if<DeltaNetWeights>(&layer.mixer); weights != nullptr && delta_net_)
        delta_net_->replay(*weights, replay_buffer, rows, recurrent);
    }
    if (mtp_input_) mtp_input_->replay(replay_buffer, rows, recurrent);
  }

 private:
  Footprint make_operations(const ModelShape& shape, const WeightMap& weights) {
    model_ = shape;
    embedding_ = weights.embedding;
    rows_.emplace_back(model_.max_rows, model_.residual_width());
    rows_.emplace_back(model_.max_rows, model_.hidden);
    if (model_.streams.count > 1) {
      streams_.emplace(cpu_, model_);
      rows_.emplace_back(model_.max_rows, model_.hidden);
      if (model_.mtp) rows_.emplace_back(model_.max_rows, model_.residual_width());
    }
    if (!model_.ngrams.tables.empty()) ngrams_.emplace(cpu_, model_, weights);
    if (model_.attention_layers() > 0) attention_.emplace(cpu_, model_);
    if (model_.delta_net_layers() > 0) delta_net_.emplace(cpu_, model_);
    if (model_.mtp) mtp_input_.emplace(cpu_, model_);
    feed_forward_.emplace(cpu_, model_);
    if (weights.head) head_.emplace(cpu_, model_, *weights.head);
    if (cpu_.experts) early_.emplace(FeedForward::kFewRows, model_.hidden);
    for (size_t i = 1; cpu_.experts && i < weights.depth(); ++i)
      next_layers_[weights.layers[i - 1].router.experts] = weights.layers[i];
    return {cpu_state_sizes(model_), cpu_.weights.matrix_bytes(), head_ ? head_->copy_bytes() : 0};
  }

  const Activations& at(RowsId id) const { return rows_[static_cast<size_t>(id)]; }
  size_t row_count() const { return batch_->tokens.size(); }

  bool predicts_experts() const { return early_ && row_count() <= FeedForward::kFewRows; }

  std::span<const MlpWeights> predict_experts(const Layer& layer, RowsId x) {
    preview(layer.ffn_input, at(x), *early_);
    return feed_forward_->predict(layer, row_count(), *early_);
  }

  // What a sublayer would read, out of turn: the shares of the one that is running stay as they are.
  void preview(InputWeights input, const Activations& x, const Activations& out) {
    if (!input.gates) return normalise(x, input.norm, out);
    input.gates->inject.reset();
    streams_->read(input, row_count(), x, out);
  }

  // Only what a norm wrote is ever multiplied, so this is where the 8-bit copy is made.
  void normalise(const Activations& in, VectorId weight, const Activations& out) {
    cpu_.for_each_row(row_count(), [&](size_t row) {
      cpu_.rms_norm(in.row(row), cpu_.weights[weight], model_.hidden, out.row(row));
      out.quantize(cpu_.kernels, row, 0, model_.hidden);
    });
  }

  Cpu cpu_;
  ModelShape model_;
  MatrixId embedding_{};
  std::vector<Activations> rows_;          // by RowsId
  std::optional<Activations> early_;       // for predict_experts()
  std::map<MatrixId, Layer> next_layers_;  // by router, if experts stay in their files
  std::optional<Streams> streams_;
  std::optional<Ngrams> ngrams_;
  std::optional<Attention> attention_;
  std::optional<DeltaNet> delta_net_;
  std::optional<FeedForward> feed_forward_;
  std::optional<MtpInput> mtp_input_;
  std::optional<Head> head_;
  const Batch* batch_ = nullptr;
  Batch narrowed_;  // by drop_unread_rows()
};

}  // namespace

CpuOptions with_shared_threads(CpuOptions options) {
  if (options.pool) return options;
  static std::mutex mutex;
  static std::map<size_t, std::weak_ptr<ThreadPool>> pools;  // by the threads asked for
  const std::lock_guard lock(mutex);
  options.pool = pools[options.threads].lock();
  pools[options.threads] = options.pool = Cpu(options).shared_pool;
  return options;
}

Footprint cpu_footprint(const ModelShape& shape, const WeightMap& weights, const CpuOptions& options) {
  return CpuBackend(options).measure(shape, weights);
}

StateSizes cpu_state_sizes(const ModelShape& model) {
  const size_t hidden = model.mtp ? MtpInput::state_bytes(model) : 0;
  StateSizes sizes{Attention::page_bytes(model), Ngrams::recurrent_bytes(model) + hidden,
                   Ngrams::replay_bytes_per_row(model) + hidden};
  if (model.delta_net_layers() == 0) return sizes;
  sizes.recurrent_bytes += DeltaNet::recurrent_bytes(model);
  sizes.replay_bytes_per_row += DeltaNet::replay_bytes_per_row(model);
  sizes.replays_in_pass = true;
  return sizes;
}

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace quoll
