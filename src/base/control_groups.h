#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace quoll {

// The folders of this process's control group and of its ancestors, whose limits all hold, on a Linux system
// whose /proc and /sys lie under `root`. `controller` is one of version 1, such as "cpu", or empty for
// version 2. In a container only the last may exist: there the mount is the group.
std::vector<std::filesystem::path> control_groups(const std::filesystem::path& root,
                                                  std::string_view controller);

}  // namespace quoll
