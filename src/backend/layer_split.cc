#include "backend/layer_split.h"

#include <fmt/format.h>

#include "backend/weight_map.h"

namespace quoll {
namespace {

enum Side : size_t { kFront, kBack };

}  // namespace

std::pair<ModelShape, ModelShape> split_shape(const ModelShape& shape, size_t layers) {
  ModelShape first = shape, rest = shape;
  first.recurrent.resize(layers);
  first.mtp = first.approximate_head = false;
  first.max_output_rows = 0;
  rest.recurrent.erase(rest.recurrent.begin(), rest.recurrent.begin() + static_cast<ptrdiff_t>(layers));
  return {first, rest};
}

std::string LayerSplit::description() const {
  if (front_layers_ == 0) return back().description();
  return fmt::format("{} layers on {}; the rest on {}", front_layers_, front().description(),
                     back().description());
}

std::string LayerSplit::arithmetic() const {
  if (front_layers_ == 0) return back().arithmetic();
  return fmt::format("{} of {}, then {}", front_layers_, front().arithmetic(), back().arithmetic());
}

ExpertTraffic LayerSplit::traffic() const {
  const CacheTraffic first = front_layers_ > 0 ? front().traffic().disk : CacheTraffic();
  const auto [second, gpu] = back().traffic();
  return {{first.hits + second.hits, first.misses + second.misses, first.bytes + second.bytes}, gpu};
}

Footprint LayerSplit::load(const ModelShape& shape, WeightMap& weights) {
  std::array<std::array<size_t, 2>, 2> slots{};  // [side][kind of mixer]
  for (size_t index = 0; index < weights.layers.size(); ++index) {
    Layer& layer = weights.layers[index];
    const Side side = index < front_layers_ ? kFront : kBack;
    layer.backend = sides_[side].get();
    std::visit([&](auto& mixer) { mixer.slot = slots[side][layer.mixer.index()]++; }, layer.mixer);
  }
  if (front_layers_ == 0) return back().load(shape, weights);

  const auto [first, rest] = split_shape(shape, front_layers_);
  const Footprint in_front = front().load(first, weights.select(0, front_layers_, false));
  hidden_ = shape.residual_width();
  return states_.join(in_front, back().load(rest, weights.select(front_layers_, weights.depth(), true)));
}

std::unique_ptr<Buffer> LayerSplit::allocate(BufferKind kind, size_t bytes) {
  if (front_layers_ == 0) return back().allocate(kind, bytes);
  return states_.allocate(kind, bytes,
                          [&](size_t side, size_t part) { return sides_[side]->allocate(kind, part); });
}

void LayerSplit::begin(const Batch& batch) {
  if (front_layers_ == 0) return back().begin(batch);
  rows_ = batch.tokens.size();
  for (const Side side : {kFront, kBack}) sides_[side]->begin(states_.batch_for(side, batch));
}

void LayerSplit::hand_over() {
  std::vector<float> rows(rows_ * hidden_);
  front().read_rows(RowsId::kResidual, rows);
  front().finish();
  back().write_rows(RowsId::kResidual, rows);
}

void LayerSplit::finish() {
  for (const auto& side : sides_)
    if (side) side->finish();
}

void LayerSplit::replay(std::span<const Layer> layers, const Buffer& replay_buffer, size_t rows,
                        Buffer& recurrent) {
  if (front_layers_ == 0) return back().replay(layers, replay_buffer, rows, recurrent);
  for (const Side side : {kFront, kBack})
    if (Buffer* part = JoinedStates::part_of(&recurrent, side))
      sides_[side]->replay(side == kFront ? layers.first(front_layers_) : layers.subspan(front_layers_),
                           *JoinedStates::part_of(&replay_buffer, side), rows, *part);
}

}  // namespace quoll
