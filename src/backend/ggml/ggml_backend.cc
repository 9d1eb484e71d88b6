#include <fmt/format.h>

#include <map>

#include "backend/cpu/host_buffer.h"
#include "backend/ggml/attention.h"
#include "backend/ggml/backends.h"
#include "backend/ggml/delta_net.h"
#include "backend/ggml/feed_forward.h"
#include "backend/ggml/mtp_input.h"
#include "backend/ggml/split_experts.h"
#include "backend/ggml/split_mixers.h"
#include "backend/ggml/streams.h"
#include "backend/gpu/host_share.h"
#include "backend/gpu/mirror.h"
#include "backend/joined_states.h"

namespace quoll::ggml {
namespace {

constexpr size_t kHostSide = 0, kGpuSide = 1;  // of JoinedStates

// Records the operations of a pass. They run at finish(), or earlier where the CPU needs their results.
class GgmlBackend final : public Backend {
 public:
  GgmlBackend(Device device, const GpuBudget& budget, const CpuOptions& cpu)
      : device_(std::move(device)), budget_(budget), cpu_(cpu) {}

  std::string description() const override {
    return fmt::format("{} ({}), ggml {}{}{}", device_.name, device_.description, ggml_version(),
                       split_ ? ", with experts on the CPU" : "",
                       mixers_ ? ", with sparse attention on the CPU" : "");
  }

  std::string arithmetic() const override {
    return fmt::format("ggml {} {}{}", ggml_version(), device_.description,
                       mixers_ ? mixers_->arithmetic() : "");
  }

  ExpertTraffic traffic() const override { return split_ ? split_->traffic() : ExpertTraffic(); }

  Footprint load(const ModelShape& model, const WeightMap& weights) override {
    gpu_ = std::make_unique<Gpu>(device_, budget_, model, cpu_.pool->size());
    Footprint footprint{gpu_state_sizes(model), gpu_->weights.add(weights)};
    StateSizes& sizes = footprint.states;
    if (device_.is_in_ram()) {
      sizes.reserved_pages = attends_on_host(model.attention) ? 0 : budget_.pages;
      sizes.reserved_states = budget_.sequences;
    }
    embedding_ = weights.embedding;
    head_ = weights.head.value_or(MatrixId());
    if (attends_on_host(model.attention))
      mixers_ = std::make_unique<SplitMixers>(*gpu_, cpu_);
    else if (model.attention_layers() > 0)
      attention_ = std::make_unique<Attention>(*gpu_);
    if (sizes.recurrent_bytes > 0) states_ = std::make_unique<States>(*gpu_);
    if (model.delta_net_layers() > 0) delta_net_ = std::make_unique<DeltaNet>(*gpu_, *states_);
    if (model.mtp) mtp_input_ = std::make_unique<MtpInput>(*gpu_, *states_);
    if (model.feed_forward.experts > 0 && budget_.host_expert_layers > 0)
      split_ = std::make_unique<SplitExperts>(*gpu_, weights);
    for (size_t index = budget_.host_expert_layers; index < weights.layers.size(); ++index)
      if (const Layer& layer = weights.layers[index]; !layer.experts.empty())
        stacks_[layer.router.experts] = gpu_->weights.add_stack(layer.experts, layer.experts.size());
    embedded_ = gpu_->memory.floats({model.hidden, model.max_rows});
    logits_ = {gpu_->memory.add(GGML_TYPE_I32, {model.max_output_rows}),
               gpu_->memory.floats({model.vocabulary, model.max_output_rows})};
    hidden_ = {gpu_->memory.add(GGML_TYPE_I32, {model.max_rows}),
               gpu_->memory.floats({model.residual_width(), model.max_rows})};
    const size_t widths[] = {model.residual_width(), model.hidden, model.hidden, model.residual_width(),
                             model.streams.count};
    for (const size_t width : std::span(widths).first(model.streams.count > 1 ? std::size(widths) : 2))
      homes_.push_back(gpu_->memory.floats({width, model.max_rows}));

    gpu_->memory.allocate(runner().backend(), GGML_BACKEND_BUFFER_USAGE_ANY, "the context");
    const GpuScratch scratch(model, budget_, device_);
    runner().reserve(scratch.graph, scratch.driver, homes_);
    gpu_->weights.load(runner().backend(), *cpu_.pool);
    if (split_) split_->load(weights, cpu_);
    return mixers_ ? joined_.join(mixers_->load(weights), footprint) : footprint;
  }

  std::unique_ptr<Buffer> allocate(BufferKind kind, size_t bytes) override {
    if (!mixers_) return allocate_own(kind, bytes);
    return joined_.allocate(kind, bytes, [&](size_t side, size_t part) -> std::unique_ptr<Buffer> {
      return side == kGpuSide ? allocate_own(kind, part) : std::make_unique<HostBuffer>(part);
    });
  }

  void begin(const Batch& whole) override {
    runner().wait();
    if (mixers_) mixers_->begin(joined_.batch_for(kHostSide, whole));
    const Batch& batch = mixers_ ? joined_.batch_for(kGpuSide, whole) : whole;
    gpu_->batch = &batch;
    Runner::Key shape = {batch.runs.size()};
    for (const Run& run : batch.runs)
      shape.insert(shape.end(), {run.rows, run.unverified, run.hidden_before.size()});
    if (attention_) attention_->begin(shape);
    if (states_) states_->begin(shape);
    runner().begin(std::move(shape), gpu_->rows());
    has_embedded_ = false;
  }

  // The table stays in its file. A pass has one set of tokens, however often it asks.
  void embed(RowsId out) override {
    const Batch& batch = *gpu_->batch;
    if (!std::exchange(has_embedded_, true)) {
      std::vector<float> rows(gpu_->rows() * model().hidden);
      cpu_.pool->run(gpu_->rows(), [&](size_t row, size_t /*thread*/) {
        if (batch.embeddings[row].empty())
          gpu_->weights.source(embedding_)
              .read_row(static_cast<size_t>(batch.tokens[row]), &rows[row * model().hidden]);
        else
          std::ranges::copy(batch.embeddings[row], &rows[row * model().hidden]);
      });
      upload(embedded_, std::span(rows));
    }
    runner().record(
        "embed",
        [=, this](Graph& graph) {
          Tensor rows = graph.first(embedded_, {model().hidden, gpu_->rows()});
          if (width_of(out) > model().hidden)
            rows = graph.reshape(in_each_stream(graph, *gpu_, rows), {width_of(out), gpu_->rows()});
          graph.set(out, rows);
        },
        out);
  }

  void rms_norm(RowsId in, VectorId weight, RowsId out) override {
    runner().record(
        "norm", [=, this](Graph& graph) { graph.set(out, gpu_->norm(graph, graph.get(in), weight)); }, in,
        weight, out);
  }

  void read_streams(const InputWeights& weights, RowsId streams, RowsId out) override {
    runner().record(
        "read streams", [=, this](Graph& graph) { ggml::read_streams(graph, *gpu_, weights, streams, out); },
        weights.norm, streams, out);
  }

  void clear(RowsId rows) override {
    runner().record(
        "clear", [=](Graph& graph) { graph.clear(rows); }, rows);
  }

  void add_to_streams(RowsId update, RowsId streams) override {
    runner().record(
        "add to streams", [=, this](Graph& graph) { ggml::add_to_streams(graph, *gpu_, update, streams); },
        update, streams);
  }

  void expect_ngrams(const NgramWeights& weights) override { mixers_->expect_ngrams(weights); }
  void add_ngrams(const NgramWeights& weights, RowsId streams) override {
    mixers_->add_ngrams(weights, streams);
  }

  void add_attention(const AttentionWeights& weights, RowsId in, RowsId sum) override {
    mixers_ ? mixers_->add_attention(weights, in, sum) : attention_->add(weights, in, sum);
  }
  void add_delta_net(const DeltaNetWeights& weights, RowsId in, RowsId sum) override {
    delta_net_->add(weights, in, sum);
  }

  void add_mlp(const MlpWeights& weights, RowsId in, RowsId sum) override {
    runner().record(
        "mlp",
        [=, this](Graph& graph) { graph.add_to(sum, dense_network(graph, *gpu_, weights, graph.get(in))); },
        weights.gate, in, sum);
  }

  void add_experts(const Layer& layer, RowsId in, RowsId sum) override {
    const auto found = stacks_.find(layer.router.experts);
    if (found == stacks_.end()) return split_->add(layer, in, sum);
    const auto build = [=, this, stack = found->second, router = layer.router,
                        shared = layer.mlp](Graph& graph) {
      graph.add_to(sum, routed_experts(graph, *gpu_, stack, router, graph.get(in)));
      graph.add_to(sum, shared_expert(graph, *gpu_, shared, router, graph.get(in)));
    };
    runner().record("experts", build, layer.mlp.gate, in, sum);
  }

  PassResults head(RowsId in) override {
    const size_t logits = logits_.choose(gpu_->batch->logit_rows, model().vocabulary);
    const RowsId from = gpu_->batch->hidden_from.value_or(in);
    const size_t hidden = hidden_.choose(gpu_->batch->hidden_rows, width_of(from));
    const auto build = [=, this](Graph& graph) {
      const auto rows = [&](RowsId id, const Output& output, size_t count) {
        return ggml_get_rows(graph, graph.get(id), graph.first(output.rows, {count}));
      };
      if (logits > 0)
        graph.store(gpu_->times(graph, head_, rows(in, logits_, logits)),
                    graph.first(logits_.tensor, {model().vocabulary, logits}));
      if (hidden > 0)
        graph.store(rows(from, hidden_, hidden), graph.first(hidden_.tensor, {width_of(from), hidden}));
    };
    runner().record("head", build, in, from, logits, hidden);
    finish();
    return {logits_.fetch(), hidden_.fetch(), std::vector<bool>(logits)};
  }

  void finish() override {
    runner().start(Runner::Then::kEnd);
    runner().wait();
    if (states_) states_->finish();
  }

  void read_rows(RowsId rows, std::span<float> out) override {
    runner().start(Runner::Then::kMore);
    runner().wait();
    download(homes_[static_cast<size_t>(rows)], out);
  }

  void write_rows(RowsId rows, std::span<const float> in) override {
    runner().start(Runner::Then::kMore);
    runner().wait();
    upload(homes_[static_cast<size_t>(rows)], in);
  }

  void join_hidden(const MtpInputWeights& weights, RowsId embedded, RowsId hidden, RowsId out) override {
    mtp_input_->join(weights, embedded, hidden, out);
  }
  void store_keys(const AttentionWeights& weights, RowsId in) override {
    mixers_ ? mixers_->store_keys(weights, in) : attention_->store(weights, in);
  }
  void keep_hidden(RowsId hidden) override { mtp_input_->keep(hidden); }

  void replay(std::span<const Layer> layers, const Buffer& replay_buffer, size_t rows,
              Buffer& recurrent) override {
    if (!mixers_) return replay_own(layers, replay_buffer, rows, recurrent);
    if (Buffer* part = JoinedStates::part_of(&recurrent, kHostSide))
      mixers_->replay(layers, *JoinedStates::part_of(&replay_buffer, kHostSide), rows, *part);
    if (Buffer* part = JoinedStates::part_of(&recurrent, kGpuSide))
      replay_own(layers, *JoinedStates::part_of(&replay_buffer, kGpuSide), rows, *part);
  }

 private:
  // A result for some rows of the batch.
  struct Output {
    Tensor rows = nullptr, tensor = nullptr;
    std::vector<float> values;
    size_t width = 0;

    size_t choose(const std::vector<size_t>& chosen, size_t floats_each) {
      width = floats_each;
      const std::vector<int32_t> indices(chosen.begin(), chosen.end());
      upload(rows, std::span(indices));
      values.resize(chosen.size() * width);
      return chosen.size();
    }

    std::vector<std::span<const float>> fetch() {
      download(tensor, std::span(values));
      std::vector<std::span<const float>> each;
      for (size_t at = 0; at < values.size(); at += width) each.emplace_back(&values[at], width);
      return each;
    }
  };

  std::unique_ptr<Buffer> allocate_own(BufferKind kind, size_t bytes) {
    if (attention_) attention_->pages().compact();
    if (states_) states_->slots().compact();
    if (kind == BufferKind::kReplay) return std::make_unique<MirroredBuffer>(bytes, gpu_->mutex);
    return (kind == BufferKind::kPage ? attention_->pages() : states_->slots()).allocate(bytes);
  }

  void replay_own(std::span<const Layer> layers, const Buffer& replay_buffer, size_t rows,
                  Buffer& recurrent) {
    states_->begin_replay(replay_buffer, rows, recurrent);
    for (const Layer& layer : layers)
      if (const auto* weights = std::get_if<DeltaNetWeights>(&layer.mixer))
        delta_net_->replay(*weights, rows);
    if (mtp_input_) mtp_input_->replay(rows);
    finish();
  }

  size_t width_of(RowsId rows) const { return extent(homes_[static_cast<size_t>(rows)], 0); }
  const ModelShape& model() const { return gpu_->model; }
  Runner& runner() { return gpu_->runner; }

  const Device device_;
  const GpuBudget budget_;
  const CpuOptions cpu_;
  std::unique_ptr<Gpu> gpu_;
  std::unique_ptr<Attention> attention_;
  std::unique_ptr<States> states_;
  std::unique_ptr<DeltaNet> delta_net_;
  std::unique_ptr<MtpInput> mtp_input_;
  std::unique_ptr<SplitExperts> split_;
  std::unique_ptr<SplitMixers> mixers_;
  JoinedStates joined_;               // with those
  std::map<MatrixId, Stack> stacks_;  // by their layers' routers
  MatrixId embedding_{}, head_{};
  std::vector<Tensor> homes_;  // by RowsId
  Tensor embedded_ = nullptr;
  Output logits_, hidden_;
  bool has_embedded_ = false;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Device& device, const GpuBudget& budget, const CpuOptions& cpu) {
  return std::make_unique<GgmlBackend>(device, budget, cpu);
}

}  // namespace quoll::ggml
