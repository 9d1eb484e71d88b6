// llama-server's INI file of presets.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/flags.h"

namespace quoll {

struct Preset {
  std::string name;
  std::vector<Setting> settings;  // the one that counts comes first
  std::optional<bool> load_at_start;
};

struct Presets {
  Preset common;  // [*]
  std::vector<Preset> named;
};

Presets read_presets(const std::filesystem::path& path);

}  // namespace quoll
