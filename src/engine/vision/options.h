#pragma once

#include <filesystem>
#include <optional>

#include "media/prepared_image.h"

namespace quoll {

struct VisionOptions {
  bool enabled = true;
  std::filesystem::path path;  // of an mmproj file; empty: the tower in the model's own files, if any
  bool required = false;       // else the model is served without a tower that is damaged or does not fit
  std::optional<bool> on_gpu;  // none: if the whole model still fits there
  MediaOptions media;
};

}  // namespace quoll
