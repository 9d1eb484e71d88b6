#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace quoll {

// usable_cores() for a Linux system whose /proc and /sys lie under `root`, and a process that may run on the
// logical CPUs `allowed`.
size_t linux_cores(const std::filesystem::path& root, std::vector<size_t> allowed);

// Reads one of macOS's sysctl settings, as 0 or empty if there is none of that name.
struct MacSettings {
  std::function<int(const std::string&)> number;
  std::function<std::string(const std::string&)> text;
};

// usable_cores() for a Mac with these settings.
size_t mac_cores(const MacSettings& settings);

}  // namespace quoll
