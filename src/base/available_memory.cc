#include "base/available_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

namespace quoll {
namespace {

namespace fs = std::filesystem;

// The number after `key`, in a file of lines such as "MemAvailable: 123 kB" or "anon 456".
std::optional<uint64_t> field(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string word; file >> word; file.ignore(std::numeric_limits<std::streamsize>::max(), '\n'))
    if (uint64_t value = 0; word == key && file >> value) return value;
  return std::nullopt;
}

// Where one version of control groups keeps its figures. Cached files are not counted as used,
// since the kernel drops them before it ends a process.
struct Hierarchy {
  std::string_view controller;  // as /proc/self/cgroup has it
  const char* mount;
  const char* limits[2];
  const char* usage[2];
};

constexpr Hierarchy kHierarchies[] = {
    {"::", "sys/fs/cgroup", {"memory.max", "memory.high"}, {"anon", "shmem"}},
    {":memory:",
     "sys/fs/cgroup/memory",
     {"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"},
     {"total_rss", "total_shmem"}},
};

fs::path own_group(const fs::path& root, std::string_view controller) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);)
    if (const size_t at = line.find(controller); at != std::string::npos)
      return fs::path(line.substr(at + controller.size())).relative_path();
  return {};
}

void apply_group(const fs::path& folder, const Hierarchy& hierarchy, uint64_t own, MachineMemory& memory) {
  uint64_t used = 0;
  for (const char* key : hierarchy.usage) used += field(folder / "memory.stat", key).value_or(0);
  const uint64_t others = used - std::min(used, own);
  for (const char* name : hierarchy.limits) {
    uint64_t limit = 0;
    if (!(std::ifstream(folder / name) >> limit)) continue;  // absent, or "max"
    memory.total = std::min(memory.total, limit);
    const uint64_t left = limit - std::min(limit, others);
    if (left < memory.available) memory.in_container = true;
    memory.available = std::min(memory.available, left);
  }
}

}  // namespace

MachineMemory linux_memory(const fs::path& root, uint64_t ram) {
  const uint64_t own = 1024 * field(root / "proc/self/status", "RssAnon:").value_or(0);
  const uint64_t unused = 1024 * field(root / "proc/meminfo", "MemAvailable:").value_or(ram / 1024);
  MachineMemory memory{.total = ram, .available = std::min(ram, unused + own)};
  // Every ancestor's limit holds. In a container the path may not exist, and the mount is the group.
  for (const Hierarchy& hierarchy : kHierarchies) {
    for (fs::path group = own_group(root, hierarchy.controller);; group = group.parent_path()) {
      apply_group(root / hierarchy.mount / group, hierarchy, own, memory);
      if (group.empty()) break;
    }
  }
  return memory;
}

MachineMemory machine_memory() {
  const uint64_t ram =
      static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
#ifdef __APPLE__
  // macOS keeps little memory free and compresses other programs on demand, so a fixed share is left.
  return {.total = ram, .available = ram - std::min(ram / 4, uint64_t{4} << 30)};
#else
  return linux_memory("/", ram);
#endif
}

}  // namespace quoll
