// llama-server's INI file of presets.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags.h"

namespace quoll {

struct Preset {
  std::string name;
  Section settings;
  std::optional<bool> load_at_start;
  std::string error;  // for its first line that could not be read
};

struct Presets {
  Preset common;  // [*]
  std::vector<Preset> named;
  std::vector<std::string> notes;  // for the log

  const Preset* find(const std::string& name) const;  // null if there is none
};

// Throws for a fault that concerns more than one model.
Presets read_presets(const std::filesystem::path& path);

// Throws if a key in the settings of one of several models asks for an API key or TLS. Neither would have
// an effect there, and the server must not start without what was asked for.
void refuse_access_setting(std::string_view key, std::string_view source);

}  // namespace quoll
