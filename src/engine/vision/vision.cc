#include "engine/vision/vision.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/units.h"
#include "engine/cache/keys.h"
#include "engine/engine.h"

namespace quoll {
namespace {

VisionSource open_tower(Checkpoint files, const Config& config, const EngineOptions& options) {
  VisionSource source{std::move(files), {}, options.vision.media};
  source.is_apart = !options.vision.path.empty();
  source.weights = find_vision_weights(source.files, config);

  // An image leaves at least half of the context to the text.
  MediaOptions& media = source.media;
  const size_t context =
      options.context > 0 ? std::min(options.context, config.max_context) : config.max_context;
  media.max_tokens = std::min(media.max_tokens, std::max<size_t>(context / 2, 1));
  media.min_tokens = std::min(media.min_tokens, media.max_tokens);
  source.weights.layout.max_patches = media.max_tokens * kMergedPatches;

  const uint64_t row = config.hidden * sizeof(float);
  source.reader_budget = options.memory.request_bytes;
  source.cache_bytes = options.memory.request_bytes / 2;
  source.request_bytes = (options.parallel + 1) * (media.max_tokens + options.model.max_rows) * row;
  return source;
}

}  // namespace

std::optional<VisionSource> VisionSource::find(const Checkpoint& model, const Config& config,
                                               const EngineOptions& options) {
  const VisionOptions& vision = options.vision;
  if (!vision.enabled || (vision.path.empty() && !has_vision_tower(model))) return std::nullopt;
  try {
    return open_tower(vision.path.empty() ? model : Checkpoint(vision.path), config, options);
  } catch (const Error& error) {
    if (vision.required) throw;
    spdlog::warn("Going on without vision. {}", error.what());
    return std::nullopt;
  }
}

uint64_t VisionSource::bytes_in_ram(bool on_gpu) const {
  const VisionLayout& layout = weights.layout;
  const uint64_t frames = 2 * 3 * media.max_tokens * kCellPixels * kCellPixels;
  const uint64_t inputs = sizeof(float) * (kPatchRows * (layout.shape.patch_values + 2 * layout.shape.width) +
                                           weights.positions.rows * weights.positions.cols);
  constexpr uint64_t kGraphs = 64 * kMiB;
  return (on_gpu ? kGraphs : cpu_vision_bytes(layout)) + frames + inputs + MediaReader::bytes(reader_budget) +
         cache_bytes + request_bytes;
}

Vision::Vision(const VisionSource& source, const std::string& device, const CpuOptions& cpu, size_t context)
    : tower(source.weights, device.empty() ? make_cpu_vision(source.weights.layout, cpu)
                                           : make_gpu_vision(source.weights.layout, device, cpu)),
      reader(source.media, context, source.reader_budget,
             source.is_apart ? files_key(source.files, tower.arithmetic()) : text_key(tower.arithmetic())),
      encoder(tower, source.cache_bytes) {
  if (device.empty()) return;
  tower.begin({std::make_shared<const Image>(
      Image{{kCellPixels, kCellPixels}, std::vector<uint8_t>(3 * kCellPixels * kCellPixels)})});
  while (!tower.step()) continue;
  if (!std::ranges::all_of(tower.take_embeddings(), [](float value) { return std::isfinite(value); }))
    throw Error(Code::kSystem, "Its results are not finite numbers. Update its driver and ggml.");
}

}  // namespace quoll
