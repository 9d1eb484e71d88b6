#include "backend/cpu/cpu_backend.h"

#include <fmt/format.h>

#include <optional>

#include "backend/cpu/attention.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/delta_net.h"
#include "backend/cpu/feed_forward.h"
#include "backend/cpu/head.h"
#include "backend/cpu/host_buffer.h"
#include "backend/cpu/mtp_input.h"

namespace quoll {
namespace {

// Runs each operation at once.
class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const CpuOptions& options) : cpu_(options) {}

  std::string description() const override {
    const size_t threads = cpu_.pool.size();
    return fmt::format("CPU, {}, {} thread{}", cpu_.kernels.name, threads, threads == 1 ? "" : "s");
  }

  std::string arithmetic() const override { return fmt::format("cpu {}", cpu_.kernels.name); }

  ExpertTraffic traffic() const override { return {cpu_.experts ? cpu_.experts->traffic() : CacheTraffic()}; }

  StateSizes configure(const ModelShape& plan) override {
    made_before_ = Memory::made_by_this_thread();
    plan_ = plan;
    cpu_.configure(plan);
    return cpu_state_sizes(plan);
  }

  MatrixId add_matrix(const StoredMatrix& matrix) override { return cpu_.weights.add(matrix); }

  // Where memory is short, a table of which a token reads one row is the first thing to go.
  MatrixId add_embedding(const StoredMatrix& table, bool is_also_head) override {
    if (!cpu_.experts || is_also_head) return add_matrix(table);
    return *(unread_table_ = cpu_.weights.add_unread(table));
  }

  std::vector<MlpWeights> add_routed(std::span<const StoredMlp> experts) override {
    return cpu_.add_routed(experts);
  }

  VectorId add_vector(std::vector<float> values) override { return cpu_.weights.add(std::move(values)); }

  VectorId add_convolution(std::vector<float> taps) override {
    const DeltaNetShape& shape = plan_.delta_net;
    std::vector<float> by_tap(taps.size());
    for (size_t i = 0; i < taps.size(); ++i)
      by_tap[i % shape.taps * shape.channels() + i / shape.taps] = taps[i];
    return add_vector(std::move(by_tap));
  }

  uint64_t bytes_of(MatrixId matrix) const override {
    return matrix == unread_table_ ? 0 : cpu_.weights[matrix].bytes();
  }

  uint64_t add_cheap_head(MatrixId head) override { return head_.add_copy(head); }

  RowsId add_rows() override {
    rows_.emplace_back(plan_.max_rows, plan_.hidden);
    return static_cast<RowsId>(rows_.size() - 1);
  }

  uint64_t reserve_scratch() override {
    if (plan_.attention_layers() > 0) attention_.emplace(cpu_, plan_);
    if (plan_.delta_net_layers() > 0) delta_net_.emplace(cpu_, plan_);
    if (plan_.mtp) mtp_input_.emplace(cpu_, plan_);
    feed_forward_.emplace(cpu_, plan_);
    head_.reserve_scratch();
    if (cpu_.experts) early_.emplace(FeedForward::kFewRows, plan_.hidden);
    const uint64_t for_experts = cpu_.reserve_scratch();
    return Memory::made_by_this_thread() - made_before_ + for_experts;
  }

  void finish_loading() override {
    cpu_.finish_loading();
    head_.finish_loading();
  }

  std::unique_ptr<Buffer> allocate(BufferKind /*holds*/, size_t bytes) override {
    return std::make_unique<HostBuffer>(bytes);
  }

  void begin(const Batch& batch) override {
    batch_ = &batch;
    if (attention_) attention_->begin(batch);
  }

  void embed(MatrixId table, RowsId out) override {
    cpu_.for_each_row(row_count(), [&](size_t row) {
      const auto token = static_cast<size_t>(batch_->tokens[row]);
      if (!batch_->embeddings[row].empty())
        std::ranges::copy(batch_->embeddings[row], at(out).row(row));
      else if (table == unread_table_)
        cpu_.weights.source(table).read_row(token, at(out).row(row));
      else
        cpu_.kernels.decode_row(cpu_.weights[table], token, at(out).row(row));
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

  void route(const RouterWeights& weights, RowsId in) override {
    feed_forward_->route(weights, row_count(), at(in));
  }

  void add_experts(std::span<const MlpWeights> routed, const MlpWeights& shared, RowsId in,
                   RowsId sum) override {
    feed_forward_->add_experts(routed, &shared, at(in), at(sum));
  }

  void head(MatrixId weights, RowsId in) override {
    final_ = in;
    head_.compute(weights, *batch_, at(in));
  }

  void finish() override {}

  void expect_experts(const RouterWeights& router, std::span<const MlpWeights> routed, RowsId x,
                      VectorId norm) override {
    if (!early_ || row_count() > FeedForward::kFewRows) return;
    normalise(at(x), norm, *early_);
    feed_forward_->expect(router, routed, row_count(), *early_);
  }

  std::vector<float> routing_margins() const override { return feed_forward_->routing_margins(); }

  void read_rows(RowsId rows, std::span<float> out) override { at(rows).copy_to(out); }
  void write_rows(RowsId rows, std::span<const float> in) override { at(rows).copy_from(in); }

  void join_hidden(const MtpInputWeights& weights, RowsId embedded, RowsId hidden, RowsId out) override {
    mtp_input_->join(weights, *batch_, at(embedded), at(hidden), at(out));
  }

  void store_keys(const AttentionWeights& weights, RowsId in) override { attention_->store(weights, at(in)); }
  void keep_hidden(RowsId hidden) override { mtp_input_->keep(*batch_, at(hidden)); }

  std::span<const float> logits(size_t index) const override { return head_.logits(index); }

  std::span<const float> hidden(size_t index) const override {
    return {at(final_).row(batch_->hidden_rows[index]), plan_.hidden};
  }

  bool has_estimates(size_t index) const override { return head_.has_estimates(index); }
  void make_exact(size_t index, size_t count, std::span<const uint64_t> among) override {
    head_.make_exact(index, count, among);
  }

  void replay_delta_net(const DeltaNetWeights& weights, const Buffer& replay_buffer, size_t rows,
                        Buffer& recurrent) override {
    delta_net_->replay(weights, replay_buffer, rows, recurrent);
  }

  void replay_hidden(const Buffer& replay_buffer, size_t rows, Buffer& recurrent) override {
    mtp_input_->replay(replay_buffer, rows, recurrent);
  }

 private:
  const Activations& at(RowsId id) const { return rows_[static_cast<size_t>(id)]; }
  size_t row_count() const { return batch_->tokens.size(); }

  // Only what a norm wrote is ever multiplied, so this is where the 8-bit copy is made.
  void normalise(const Activations& in, VectorId weight, const Activations& out) {
    cpu_.for_each_row(row_count(), [&](size_t row) {
      cpu_.rms_norm(in.row(row), cpu_.weights[weight], plan_.hidden, out.row(row));
      out.quantize(cpu_.kernels, row, 0, plan_.hidden);
    });
  }

  Cpu cpu_;
  ModelShape plan_;
  uint64_t made_before_ = 0;
  std::vector<Activations> rows_;
  std::optional<MatrixId> unread_table_;
  std::optional<Activations> early_;  // for expect_experts()
  std::optional<Attention> attention_;
  std::optional<DeltaNet> delta_net_;
  std::optional<FeedForward> feed_forward_;
  std::optional<MtpInput> mtp_input_;
  Head head_{cpu_, plan_};
  const Batch* batch_ = nullptr;
  RowsId final_{};
};

}  // namespace

CpuOptions with_shared_threads(CpuOptions options) {
  options.pool = Cpu(options).shared_pool;
  return options;
}

StateSizes cpu_state_sizes(const ModelShape& plan) {
  const size_t hidden = plan.mtp ? MtpInput::state_bytes(plan) : 0;
  if (plan.delta_net_layers() == 0) return {Attention::page_bytes(plan), hidden, hidden};
  return {Attention::page_bytes(plan), DeltaNet::recurrent_bytes(plan) + hidden,
          DeltaNet::replay_bytes_per_row(plan) + hidden};
}

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace quoll
