#include "backend/layer_split.h"

#include <fmt/format.h>

namespace quoll {
namespace {

enum Side : size_t { kFront, kBack };

// One part for each side, laid end to end. A side that needs none has null.
class JoinedBuffer final : public Buffer {
 public:
  std::array<std::shared_ptr<Buffer>, 2> parts;

  size_t size() const override { return size_of(kFront) + size_of(kBack); }

  void clear() override {
    for (const auto& part : parts)
      if (part) part->clear();
  }

  void copy_from(const Buffer& other) override {
    for (const Side side : {kFront, kBack})
      if (parts[side]) parts[side]->copy_from(*part_of(&other, side));
  }

  void read(size_t offset, std::span<uint8_t> out) const override {
    each_part(offset, out, [](const Buffer& part, size_t at, auto bytes) { part.read(at, bytes); });
  }

  void write(size_t offset, std::span<const uint8_t> in) override {
    each_part(offset, in, [](Buffer& part, size_t at, auto bytes) { part.write(at, bytes); });
  }

  static Buffer* part_of(const Buffer* joined, Side side) {
    return joined == nullptr ? nullptr : static_cast<const JoinedBuffer*>(joined)->parts[side].get();
  }

 private:
  size_t size_of(Side side) const { return parts[side] ? parts[side]->size() : 0; }

  template <class Bytes, class Use>
  void each_part(size_t offset, Bytes bytes, const Use& use) const {
    const size_t edge = size_of(kFront);
    const size_t before = offset < edge ? std::min(bytes.size(), edge - offset) : 0;
    if (before > 0) use(*parts[kFront], offset, bytes.first(before));
    if (before < bytes.size()) use(*parts[kBack], offset + before - edge, bytes.subspan(before));
  }
};

// Each call goes to the side of the layer that was last entered, so handles are those of the sides.
class LayerSplit final : public Backend {
 public:
  LayerSplit(size_t layers, std::unique_ptr<Backend> front, std::unique_ptr<Backend> back)
      : layers_(layers), sides_{std::move(front), std::move(back)} {}

  std::string description() const override {
    return fmt::format("{} layers on {}; the rest on {}", layers_, front().description(),
                       back().description());
  }

  std::string arithmetic() const override {
    return fmt::format("{} of {}, then {}", layers_, front().arithmetic(), back().arithmetic());
  }

  ExpertTraffic traffic() const override {
    const CacheTraffic first = front().traffic().disk;
    const auto [second, gpu] = back().traffic();
    return {{first.hits + second.hits, first.misses + second.misses, first.bytes + second.bytes}, gpu};
  }

  void enter_layer(size_t index) override {
    side_ = index < layers_ ? kFront : kBack;
    if (side_ == kFront) return;
    if (stream_) {
      front().read_rows(*stream_, crossing_);
      front().finish();
      back().write_rows(*std::exchange(stream_, std::nullopt), crossing_);
    }
    back().enter_layer(index - layers_);
  }

  StateSizes configure(const ModelShape& plan) override {
    const auto [first, rest] = split_plan(plan, layers_);
    front_plan_ = first;
    sizes_ = {front().configure(first), back().configure(rest)};
    const auto [a, b] = sizes_;
    return {a.page_bytes + b.page_bytes, a.recurrent_bytes + b.recurrent_bytes,
            a.replay_bytes_per_row + b.replay_bytes_per_row, b.reserved_pages, b.reserved_states};
  }

  MatrixId add_matrix(const StoredMatrix& matrix) override { return now().add_matrix(matrix); }

  MatrixId add_embedding(const StoredMatrix& table, bool is_also_head) override {
    front_table_ = front().add_embedding(table, false);
    return back().add_embedding(table, is_also_head);
  }

  std::vector<MlpWeights> add_routed(std::span<const StoredMlp> experts) override {
    return now().add_routed(experts);
  }
  VectorId add_vector(std::vector<float> values) override { return now().add_vector(std::move(values)); }
  VectorId add_convolution(std::vector<float> taps) override {
    return now().add_convolution(std::move(taps));
  }
  uint64_t add_cheap_head(MatrixId head) override { return back().add_cheap_head(head); }
  uint64_t bytes_of(MatrixId matrix) const override { return now().bytes_of(matrix); }

  RowsId add_rows() override {
    front().add_rows();
    return back().add_rows();  // both count from 0
  }

  uint64_t reserve_scratch() override { return front().reserve_scratch() + back().reserve_scratch(); }

  void finish_loading() override {
    for (const auto& side : sides_) side->finish_loading();
  }

  std::unique_ptr<Buffer> allocate(BufferKind holds, size_t bytes) override {
    const auto [first, rest] = sizes_;
    size_t in_front = holds == BufferKind::kPage ? first.page_bytes : first.recurrent_bytes;
    if (holds == BufferKind::kReplay)
      in_front =
          bytes / (first.replay_bytes_per_row + rest.replay_bytes_per_row) * first.replay_bytes_per_row;
    auto buffer = std::make_unique<JoinedBuffer>();
    if (in_front > 0) buffer->parts[kFront] = front().allocate(holds, in_front);
    if (in_front < bytes) buffer->parts[kBack] = back().allocate(holds, bytes - in_front);
    return buffer;
  }

  void begin(const Batch& batch) override {
    stream_.reset();
    crossing_.resize(batch.tokens.size() * front_plan_.hidden);
    for (const Side side : {kFront, kBack}) {
      batches_[side] = batch;
      pages_[side].assign(batch.runs.size(), {});
      for (size_t i = 0; i < batch.runs.size(); ++i) {
        Run& run = batches_[side].runs[i];
        for (const auto& page : run.pages)
          pages_[side][i].push_back(static_cast<JoinedBuffer&>(*page).parts[side]);
        run.pages = pages_[side][i];
        run.recurrent = JoinedBuffer::part_of(run.recurrent, side);
        run.replay_buffer = JoinedBuffer::part_of(run.replay_buffer, side);
      }
      sides_[side]->begin(batches_[side]);
    }
  }

  void embed(MatrixId table, RowsId out) override {
    if (side_ == kFront) stream_ = out;
    now().embed(side_ == kFront ? front_table_ : table, out);
  }

  void rms_norm(RowsId in, VectorId weight, RowsId out) override { now().rms_norm(in, weight, out); }
  void add_attention(const AttentionWeights& weights, RowsId in, RowsId sum) override {
    now().add_attention(renumbered(weights), in, sum);
  }
  void add_delta_net(const DeltaNetWeights& weights, RowsId in, RowsId sum) override {
    now().add_delta_net(renumbered(weights), in, sum);
  }
  void add_mlp(const MlpWeights& weights, RowsId in, RowsId sum) override { now().add_mlp(weights, in, sum); }
  void route(const RouterWeights& weights, RowsId in) override { now().route(weights, in); }
  void add_experts(std::span<const MlpWeights> routed, const MlpWeights& shared, RowsId in,
                   RowsId sum) override {
    now().add_experts(routed, shared, in, sum);
  }
  void expect_experts(const RouterWeights& router, std::span<const MlpWeights> routed, RowsId x,
                      VectorId norm) override {
    now().expect_experts(router, routed, x, norm);
  }
  void head(MatrixId weights, RowsId in) override { back().head(weights, in); }

  void finish() override {
    stream_.reset();
    for (const auto& side : sides_) side->finish();
  }

  void read_rows(RowsId rows, std::span<float> out) override { now().read_rows(rows, out); }
  void write_rows(RowsId rows, std::span<const float> in) override { now().write_rows(rows, in); }

  void join_hidden(const MtpInputWeights& weights, RowsId embedded, RowsId hidden, RowsId out) override {
    back().join_hidden(weights, embedded, hidden, out);
  }
  void store_keys(const AttentionWeights& weights, RowsId in) override {
    now().store_keys(renumbered(weights), in);
  }
  void keep_hidden(RowsId hidden) override { back().keep_hidden(hidden); }

  std::span<const float> logits(size_t index) const override { return back().logits(index); }
  std::span<const float> hidden(size_t index) const override { return back().hidden(index); }
  bool has_estimates(size_t index) const override { return back().has_estimates(index); }
  void make_exact(size_t index, size_t count, std::span<const uint64_t> among) override {
    back().make_exact(index, count, among);
  }

  void replay_delta_net(const DeltaNetWeights& weights, const Buffer& replay_buffer, size_t rows,
                        Buffer& recurrent) override {
    now().replay_delta_net(renumbered(weights), *JoinedBuffer::part_of(&replay_buffer, side_), rows,
                           *JoinedBuffer::part_of(&recurrent, side_));
  }
  void replay_hidden(const Buffer& replay_buffer, size_t rows, Buffer& recurrent) override {
    back().replay_hidden(*JoinedBuffer::part_of(&replay_buffer, kBack), rows,
                         *JoinedBuffer::part_of(&recurrent, kBack));
  }

 private:
  Backend& front() const { return *sides_[kFront]; }
  Backend& back() const { return *sides_[kBack]; }
  Backend& now() const { return *sides_[side_]; }

  AttentionWeights renumbered(AttentionWeights weights) const {
    if (side_ == kBack) weights.slot -= front_plan_.attention_layers();
    return weights;
  }
  DeltaNetWeights renumbered(DeltaNetWeights weights) const {
    if (side_ == kBack) weights.slot -= front_plan_.delta_net_layers();
    return weights;
  }

  size_t layers_;
  std::array<std::unique_ptr<Backend>, 2> sides_;
  Side side_ = kBack;
  ModelShape front_plan_;
  std::array<StateSizes, 2> sizes_;
  MatrixId front_table_{};

  std::array<Batch, 2> batches_;
  std::array<std::vector<std::vector<std::shared_ptr<Buffer>>>, 2> pages_;  // of each run
  std::optional<RowsId> stream_;                                            // while it is in the front
  std::vector<float> crossing_;
};

}  // namespace

std::pair<ModelShape, ModelShape> split_plan(const ModelShape& plan, size_t layers) {
  ModelShape first = plan, rest = plan;
  first.recurrent.resize(layers);
  first.mtp = false;
  first.max_output_rows = 0;
  rest.recurrent.erase(rest.recurrent.begin(), rest.recurrent.begin() + static_cast<ptrdiff_t>(layers));
  return {first, rest};
}

std::unique_ptr<Backend> split_layers(size_t layers, std::unique_ptr<Backend> front,
                                      std::unique_ptr<Backend> back) {
  return std::make_unique<LayerSplit>(layers, std::move(front), std::move(back));
}

}  // namespace quoll
