#include "backend/gpu/assisted.h"

#include <initializer_list>

#include "backend/joined_states.h"
#include "backend/weight_map.h"

namespace quoll {
namespace {

constexpr size_t kAssistantSide = 0, kGpuSide = 1;

class AssistedBackend final : public Backend {
 public:
  AssistedBackend(std::unique_ptr<Backend> gpu, const CpuOptions& cpu)
      : gpu_(std::move(gpu)), cpu_(make_cpu_backend(cpu)) {}

  std::string description() const override {
    return gpu_->description() + "; attention and n-grams on " + cpu_->description();
  }
  std::string arithmetic() const override { return gpu_->arithmetic() + " with " + cpu_->arithmetic(); }
  ExpertTraffic traffic() const override { return gpu_->traffic(); }

  Footprint load(const ModelShape& shape, const WeightMap& weights) override {
    hidden_ = shape.hidden;
    width_ = shape.residual_width();
    WeightMap on_gpu = weights, on_cpu = weights;
    on_cpu.head.reset();
    const std::vector<bool> is_assistants = assistants_matrices(weights);
    for (size_t id = 0; id < is_assistants.size(); ++id)
      (is_assistants[id] ? on_gpu : on_cpu).matrices[id].layer = WeightMap::kAbsent;
    const AssistedShapes shapes(shape);
    const Footprint assistants = cpu_->load(shapes.assistant, on_cpu);
    Footprint both = states_.join(assistants, gpu_->load(shapes.gpu, on_gpu));
    both.states.reserved_pages = 0;
    return both;
  }

  std::unique_ptr<Buffer> allocate(BufferKind kind, size_t bytes) override {
    return states_.allocate(kind, bytes, *cpu_, *gpu_);
  }

  void begin(const Batch& batch) override {
    rows_ = batch.tokens.size();
    cpu_->begin(states_.batch_for(kAssistantSide, batch));
    gpu_->begin(states_.batch_for(kGpuSide, batch));
  }

  void add_attention(const AttentionWeights& weights, RowsId in, RowsId sum) override {
    move(*gpu_, *cpu_, {in, sum});
    cpu_->add_attention(weights, in, sum);
    move(*cpu_, *gpu_, {sum});
  }

  void store_keys(const AttentionWeights& weights, RowsId in) override {
    move(*gpu_, *cpu_, {in});
    cpu_->store_keys(weights, in);
  }

  void add_ngrams(const NgramWeights& weights, RowsId streams) override {
    move(*gpu_, *cpu_, {streams});
    cpu_->add_ngrams(weights, streams);
    move(*cpu_, *gpu_, {streams});
  }

  void expect_ngrams(const NgramWeights& weights) override { cpu_->expect_ngrams(weights); }

  void replay(std::span<const Layer> layers, const Buffer& replay_buffer, size_t rows,
              Buffer& recurrent) override {
    for (const size_t side : {kAssistantSide, kGpuSide})
      if (Buffer* part = JoinedStates::part_of(&recurrent, side))
        (side == kGpuSide ? gpu_ : cpu_)
            ->replay(layers, *JoinedStates::part_of(&replay_buffer, side), rows, *part);
  }

  // The rest is the GPU's alone.
  void embed(RowsId out) override { gpu_->embed(out); }
  void rms_norm(RowsId in, VectorId weight, RowsId out) override { gpu_->rms_norm(in, weight, out); }
  void read_streams(const InputWeights& weights, RowsId streams, RowsId out) override {
    gpu_->read_streams(weights, streams, out);
  }
  void clear(RowsId rows) override { gpu_->clear(rows); }
  void add_to_streams(RowsId update, RowsId streams) override { gpu_->add_to_streams(update, streams); }
  void add_delta_net(const DeltaNetWeights& weights, RowsId in, RowsId sum) override {
    gpu_->add_delta_net(weights, in, sum);
  }
  void add_mlp(const MlpWeights& weights, RowsId in, RowsId sum) override { gpu_->add_mlp(weights, in, sum); }
  void add_experts(const Layer& layer, RowsId in, RowsId sum) override { gpu_->add_experts(layer, in, sum); }
  PassResults head(RowsId in) override { return gpu_->head(in); }
  void finish() override { gpu_->finish(); }
  void read_rows(RowsId rows, std::span<float> out) override { gpu_->read_rows(rows, out); }
  void write_rows(RowsId rows, std::span<const float> in) override { gpu_->write_rows(rows, in); }
  void join_hidden(const MtpInputWeights& weights, RowsId embedded, RowsId hidden, RowsId out) override {
    gpu_->join_hidden(weights, embedded, hidden, out);
  }
  void keep_hidden(RowsId hidden) override { gpu_->keep_hidden(hidden); }

 private:
  void move(Backend& from, Backend& to, std::initializer_list<RowsId> all) {
    for (const RowsId id : all) {
      const size_t floats = rows_ * (id == RowsId::kResidual ? width_ : hidden_);
      moving_.resize(std::max(moving_.size(), floats));
      from.read_rows(id, std::span(moving_).first(floats));
      to.write_rows(id, std::span(moving_).first(floats));
    }
  }

  const std::unique_ptr<Backend> gpu_, cpu_;
  JoinedStates states_;
  size_t hidden_ = 0, width_ = 0, rows_ = 0;
  std::vector<float> moving_;
};

}  // namespace

AssistedShapes::AssistedShapes(const ModelShape& whole) : gpu(whole) {
  if (!needs_assistant(whole.attention)) return;
  gpu.attention = {};
  gpu.ngrams = {};
  assistant = whole;
  assistant.recurrent.assign(whole.attention_layers(), false);
  assistant.feed_forward = {};
  assistant.mtp = false;
}

std::vector<bool> assistants_matrices(const WeightMap& weights) {
  std::vector<bool> held(weights.matrices.size());
  const auto hold = [&](std::initializer_list<MatrixId> ids) {
    for (const MatrixId id : ids) held[static_cast<size_t>(id)] = true;
  };
  for (const Layer& layer : weights.layers) {
    if (layer.ngrams) hold({layer.ngrams->key, layer.ngrams->value});
    if (const auto* own = std::get_if<AttentionWeights>(&layer.mixer))
      hold({own->query, own->key, own->value, own->output, own->indexer.query, own->indexer.key});
  }
  return held;
}

std::unique_ptr<Backend> with_assistant(std::unique_ptr<Backend> gpu, const AttentionShape& attention,
                                        const CpuOptions& cpu) {
  if (!needs_assistant(attention)) return gpu;
  return std::make_unique<AssistedBackend>(std::move(gpu), cpu);
}

}  // namespace quoll
