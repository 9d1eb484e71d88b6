// What `quoll launch` takes from mlx-openai-server besides its flags: defaults, variables and the YAML file.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/flags.h"

namespace quoll {

struct LaunchDefault {
  std::string_view flag;
  const char* variable;    // null if there is none
  std::string_view value;  // empty: Quoll's own default
};

std::span<const LaunchDefault> launch_defaults();

// A key of the file, as the flag that it stands for.
struct Setting {
  std::string flag;
  Value value;
};

// Throws unless the file describes exactly one model.
std::vector<Setting> read_launch_file(const std::filesystem::path& path);

}  // namespace quoll
