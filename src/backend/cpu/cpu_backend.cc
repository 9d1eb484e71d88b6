#include "backend/cpu/cpu_backend.h"

#include <fmt/core.h>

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

  StateSizes configure(const Plan& plan) override {
    made_before_ = Memory::made_by_this_thread();
    plan_ = plan;
    cpu_.norm_epsilon = plan.norm_epsilon;
    const size_t hidden = plan.mtp ? MtpInput::state_bytes(plan) : 0;
    if (plan.delta_net_layers == 0) return {Attention::page_bytes(plan), hidden, hidden};
    return {Attention::page_bytes(plan), DeltaNet::recurrent_bytes(plan) + hidden,
            DeltaNet::journal_bytes_per_row(plan) + hidden};
  }

  MatrixId add_matrix(const StoredMatrix& matrix) override { return cpu_.weights.add(matrix); }
  VectorId add_vector(std::vector<float> values) override { return cpu_.weights.add(std::move(values)); }
  uint64_t bytes_of(MatrixId matrix) const override { return cpu_.weights[matrix].bytes(); }

  uint64_t add_cheap_head(MatrixId head) override { return head_.add_copy(head); }

  RowsId add_rows() override {
    rows_.emplace_back(plan_.max_rows, plan_.hidden);
    return static_cast<RowsId>(rows_.size() - 1);
  }

  uint64_t reserve_scratch() override {
    if (plan_.attention_layers > 0) attention_.emplace(cpu_, plan_);
    if (plan_.delta_net_layers > 0) delta_net_.emplace(cpu_, plan_);
    if (plan_.mtp) mtp_input_.emplace(cpu_, plan_);
    feed_forward_.emplace(cpu_, plan_);
    head_.reserve_scratch();
    return Memory::made_by_this_thread() - made_before_;
  }

  void finish_loading() override {
    cpu_.weights.load(cpu_.kernels, cpu_.pool);
    head_.finish_loading();
  }

  std::unique_ptr<Buffer> allocate(size_t bytes) override { return std::make_unique<HostBuffer>(bytes); }

  void begin(const Batch& batch) override {
    batch_ = &batch;
    if (attention_) attention_->begin(batch);
  }

  void embed(MatrixId table, RowsId out) override {
    cpu_.for_each_row(row_count(), [&](size_t row) {
      if (batch_->embeddings[row].empty())
        cpu_.kernels.decode_row(cpu_.weights[table], static_cast<size_t>(batch_->tokens[row]),
                                at(out).row(row));
      else
        std::ranges::copy(batch_->embeddings[row], at(out).row(row));
    });
  }

  // Only what a norm wrote is ever multiplied, so this is where the 8-bit copy is made.
  void rms_norm(RowsId in, VectorId weight, RowsId out) override {
    cpu_.for_each_row(row_count(), [&](size_t row) {
      cpu_.rms_norm(at(in).row(row), cpu_.weights[weight], plan_.hidden, at(out).row(row));
      at(out).quantize(cpu_.kernels, row, 0, plan_.hidden);
    });
  }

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
    feed_forward_->add_experts(routed, shared, at(in), at(sum));
  }

  void head(MatrixId weights, RowsId in) override {
    final_ = in;
    head_.compute(weights, *batch_, at(in));
  }

  void finish() override {}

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

  void replay_delta_net(const DeltaNetWeights& weights, const Buffer& journal, size_t rows,
                        Buffer& recurrent) override {
    delta_net_->replay(weights, journal, rows, recurrent);
  }

  void replay_hidden(const Buffer& journal, size_t rows, Buffer& recurrent) override {
    mtp_input_->replay(journal, rows, recurrent);
  }

 private:
  const Activations& at(RowsId id) const { return rows_[static_cast<size_t>(id)]; }
  size_t row_count() const { return batch_->tokens.size(); }

  Cpu cpu_;
  Plan plan_;
  uint64_t made_before_ = 0;
  std::vector<Activations> rows_;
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

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace quoll
