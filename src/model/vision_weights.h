// Finding a vision tower in an mmproj file, a Hugging Face or MLX folder, or a model's GGUF file from Ollama.
#pragma once

#include <array>
#include <cstddef>

#include "backend/vision.h"
#include "base/image.h"
#include "formats/checkpoint.h"
#include "model/config.h"

namespace quoll {

constexpr size_t kPatchPixels = kCellPixels / 2;  // on a side

// The steps between neighbouring values of a patch, in which the containers differ.
struct PatchOrder {
  size_t channel, frame, y, x;
};

struct VisionWeights {
  VisionLayout layout;
  PatchOrder order{};
  std::array<float, 3> mean{0.5F, 0.5F, 0.5F}, deviation{0.5F, 0.5F, 0.5F};  // of each colour, from 0 to 1
  StoredMatrix patch_bias;
  StoredMatrix positions;  // a square grid of rows
  size_t grid = 0;         // on a side
};

bool has_vision_tower(const Checkpoint& checkpoint);

// Reads no weights. Throws unless the tower is of this family and makes rows of the model's width.
VisionWeights find_vision_weights(const Checkpoint& checkpoint, const Config& model);

}  // namespace quoll
