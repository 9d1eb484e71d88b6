#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "backend/vision.h"
#include "base/image.h"
#include "model/vision_weights.h"

namespace quoll {

// A still image, or two frames of a video. Their sides are multiples of kCellPixels.
using Frames = std::vector<std::shared_ptr<const Image>>;

// Turns an image into embeddings for the language model, a step at a time. One thread at a time.
class VisionTower {
 public:
  VisionTower(const VisionWeights& weights, std::unique_ptr<VisionBackend> backend);

  std::string arithmetic() const { return backend_->arithmetic(); }

  // Forgets any image in progress.
  void begin(Frames frames);
  void stop();

  // One operation on up to kPatchRows patches. Returns whether that was the last.
  bool step();

  // After the last step: a row for each cell, row by row.
  std::vector<float> take_embeddings();

 private:
  struct Place {
    size_t row, col;
  };

  Place place_of(size_t patch) const;
  void embed(const Patches& patches);
  void write_pixels(Place place, float* out) const;
  void write_offsets(Place place, float* out) const;
  std::vector<float> turns_of(const Patches& patches) const;

  const VisionShape shape_;
  const size_t blocks_, grid_;
  const PatchOrder order_;
  const std::array<float, 3> mean_, deviation_;
  const std::vector<float> patch_bias_, positions_;
  const std::unique_ptr<VisionBackend> backend_;

  Frames frames_;
  size_t rows_ = 0, cols_ = 0;  // of patches
  size_t stage_ = 0, next_patch_ = 0;
  std::vector<float> cosines_, sines_;  // [row or column][head_dim / 4]
  std::vector<float> embeddings_;
};

}  // namespace quoll
