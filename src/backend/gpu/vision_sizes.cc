#include <algorithm>

#include "backend/gpu/conversion.h"
#include "backend/gpu/sizes.h"
#include "backend/vision.h"
#include "base/units.h"

namespace quoll {

uint64_t gpu_vision_graph_bytes(const VisionLayout& layout) {
  const VisionShape& shape = layout.shape;
  return kMiB + sizeof(float) * kPatchRows * (8 * shape.width + 2 * shape.feed_forward + shape.patch_values) +
         attention_copy_bytes(layout.max_patches, shape.width) +
         attention_sums_bytes(shape.heads, shape.head_dim());
}

uint64_t gpu_vision_bytes(const VisionLayout& layout) {
  const VisionShape& shape = layout.shape;
  uint64_t bytes = kMiB;
  for (const StoredMatrix& matrix : layout.weights.matrices) bytes += gpu_bytes(matrix);
  for (const StoredMatrix& vector : layout.weights.vectors) bytes += vector.cols * sizeof(float);
  const uint64_t image = layout.max_patches * shape.width * (sizeof(float) + 2 * sizeof(uint16_t));
  const uint64_t inputs =
      kPatchRows * (shape.patch_values + shape.width + 2 * shape.head_dim() + shape.output);
  return bytes + image + sizeof(float) * inputs + gpu_vision_graph_bytes(layout) * 5 / 4;
}

}  // namespace quoll
