#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

namespace quoll {

// usable_cores() for a Linux system whose /proc and /sys lie under `root`, and a process that may run on the
// logical CPUs `allowed`.
size_t linux_cores(const std::filesystem::path& root, std::vector<size_t> allowed);

}  // namespace quoll
