#include "base/available_memory.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "base/control_groups.h"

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
  std::string_view controller;  // empty for version 2
  const char* limits[2];
  const char* usage[2];
};

constexpr Hierarchy kHierarchies[] = {
    {"", {"memory.max", "memory.high"}, {"anon", "shmem"}},
    {"memory", {"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"}, {"total_rss", "total_shmem"}},
};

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

MachineMemory usual_memory(uint64_t ram) {
  return {.total = ram, .available = ram - std::min(ram / 4, uint64_t{4} << 30)};
}

MachineMemory linux_memory(const fs::path& root, uint64_t ram) {
  const uint64_t own = 1024 * field(root / "proc/self/status", "RssAnon:").value_or(0);
  const uint64_t unused = 1024 * field(root / "proc/meminfo", "MemAvailable:").value_or(ram / 1024);
  MachineMemory memory{.total = ram, .available = std::min(ram, unused + own)};
  for (const Hierarchy& hierarchy : kHierarchies)
    for (const fs::path& group : control_groups(root, hierarchy.controller))
      apply_group(group, hierarchy, own, memory);
  return memory;
}

MachineMemory mac_memory(uint64_t ram, const MacPages& pages, uint64_t own) {
  const uint64_t programs = pages.anonymous - std::min(pages.anonymous, pages.purgeable);
  const uint64_t held = (pages.wired + pages.compressor + programs) * pages.page_bytes;
  const uint64_t others = held - std::min(held, own);
  MachineMemory memory = usual_memory(ram);
  memory.idle = ram - std::min(ram, others);
  return memory;
}

}  // namespace quoll
