#include "base/control_groups.h"

#include <fmt/format.h>

#include <fstream>
#include <string>

namespace quoll {
namespace {

namespace fs = std::filesystem;

// The lines read "4:cpu,cpuacct:/path", and "0::/path" for version 2.
fs::path own_group(const fs::path& root, std::string_view controller) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(file, number, ':') && std::getline(file, controllers, ':') && std::getline(file, path);)
    if (fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) != std::string::npos)
      return fs::path(path).relative_path();
  return {};
}

}  // namespace

std::vector<fs::path> control_groups(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> folders;
  for (fs::path group = own_group(root, controller);; group = group.parent_path()) {
    folders.push_back(root / "sys/fs/cgroup" / controller / group);
    if (group.empty()) return folders;
  }
}

}  // namespace quoll
