#include "model/vision_tower.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace quoll {

VisionTower::VisionTower(const VisionWeights& weights, std::unique_ptr<VisionBackend> backend)
    : shape_(weights.layout.shape),
      blocks_(weights.layout.weights.blocks.size()),
      grid_(weights.grid),
      order_(weights.order),
      mean_(weights.mean),
      deviation_(weights.deviation),
      patch_bias_(weights.patch_bias.values()),
      positions_(weights.positions.values()),
      backend_(std::move(backend)) {}

void VisionTower::begin(Frames frames) {
  constexpr double kRopeBase = 10000;
  stop();
  frames_ = std::move(frames);
  rows_ = frames_.front()->size.height / kPatchPixels;
  cols_ = frames_.front()->size.width / kPatchPixels;
  const size_t pairs = shape_.head_dim() / 4;
  for (size_t index = 0; index < std::max(rows_, cols_); ++index) {
    for (size_t pair = 0; pair < pairs; ++pair) {
      const double angle = static_cast<double>(index) *
                           std::pow(kRopeBase, -static_cast<double>(pair) / static_cast<double>(pairs));
      cosines_.push_back(static_cast<float>(std::cos(angle)));
      sines_.push_back(static_cast<float>(std::sin(angle)));
    }
  }
  embeddings_.resize(rows_ * cols_ / kMergedPatches * shape_.output);
  backend_->begin(rows_ * cols_);
}

void VisionTower::stop() {
  backend_->begin(0);
  stage_ = next_patch_ = 0;
  frames_.clear();
  cosines_.clear();
  sines_.clear();
  embeddings_ = std::vector<float>();
}

// The stages: the embedding; for each block its keys and then the rest; the merger.
bool VisionTower::step() {
  const size_t last_stage = 2 * blocks_ + 1;
  Patches patches{next_patch_, std::min(kPatchRows, rows_ * cols_ - next_patch_)};
  const std::vector<float> turns = turns_of(patches);
  patches.turns = turns;
  if (stage_ == 0)
    embed(patches);
  else if (stage_ == last_stage)
    backend_->merge(patches, std::span(embeddings_)
                                 .subspan(patches.first / kMergedPatches * shape_.output,
                                          patches.count / kMergedPatches * shape_.output));
  else if (stage_ % 2 == 1)
    backend_->store_keys(stage_ / 2, patches);
  else
    backend_->run_block(stage_ / 2 - 1, patches);

  next_patch_ = (next_patch_ + patches.count) % (rows_ * cols_);
  return next_patch_ == 0 && stage_++ == last_stage;
}

std::vector<float> VisionTower::take_embeddings() {
  std::vector<float> embeddings = std::move(embeddings_);
  stop();
  return embeddings;
}

// Patches come cell by cell, and row by row within a cell.
VisionTower::Place VisionTower::place_of(size_t patch) const {
  const size_t cell = patch / kMergedPatches, across = cols_ / 2;
  return {cell / across * 2 + patch / 2 % 2, cell % across * 2 + patch % 2};
}

void VisionTower::embed(const Patches& patches) {
  std::vector<float> pixels(patches.count * shape_.patch_values), offsets(patches.count * shape_.width);
  for (size_t i = 0; i < patches.count; ++i) {
    write_pixels(place_of(patches.first + i), &pixels[i * shape_.patch_values]);
    write_offsets(place_of(patches.first + i), &offsets[i * shape_.width]);
  }
  backend_->embed(patches, pixels, offsets);
}

void VisionTower::write_pixels(Place place, float* out) const {
  for (size_t frame = 0; frame < 2; ++frame) {
    const Image& image = *frames_[frame % frames_.size()];
    for (size_t y = 0; y < kPatchPixels; ++y) {
      const uint8_t* from =
          &image.rgb[3 * ((place.row * kPatchPixels + y) * image.size.width + place.col * kPatchPixels)];
      for (size_t x = 0; x < kPatchPixels; ++x)
        for (size_t c = 0; c < 3; ++c)
          out[c * order_.channel + frame * order_.frame + y * order_.y + x * order_.x] =
              (static_cast<float>(*from++) / 255 - mean_[c]) / deviation_[c];
    }
  }
}

// The bias, and the table of positions sampled bilinearly with its corners on the image's.
void VisionTower::write_offsets(Place place, float* out) const {
  const auto on_grid = [&](size_t index, size_t count) {
    return static_cast<double>(index * (grid_ - 1)) / static_cast<double>(count - 1);
  };
  const double y = on_grid(place.row, rows_), x = on_grid(place.col, cols_);
  std::ranges::copy(patch_bias_, out);
  for (const size_t down : {0, 1}) {
    for (const size_t right : {0, 1}) {
      const size_t row = static_cast<size_t>(y) + down, col = static_cast<size_t>(x) + right;
      if (row == grid_ || col == grid_) continue;
      const auto share = static_cast<float>((1 - std::abs(y - static_cast<double>(row))) *
                                            (1 - std::abs(x - static_cast<double>(col))));
      const float* entry = &positions_[(row * grid_ + col) * shape_.width];
      for (size_t i = 0; i < shape_.width; ++i) out[i] += share * entry[i];
    }
  }
}

// The first half of a head's pairs turns with the row, and the second with the column.
std::vector<float> VisionTower::turns_of(const Patches& patches) const {
  const size_t pairs = shape_.head_dim() / 4;
  std::vector<float> turns(patches.count * shape_.head_dim());
  float* out = turns.data();
  for (size_t i = 0; i < patches.count; ++i) {
    const Place place = place_of(patches.first + i);
    for (const std::vector<float>* table : {&cosines_, &sines_})
      for (const size_t index : {place.row, place.col})
        out = std::copy_n(&(*table)[index * pairs], pairs, out);
  }
  return turns;
}

}  // namespace quoll
