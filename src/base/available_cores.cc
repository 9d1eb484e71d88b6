#include "base/available_cores.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <set>
#include <string>

#include "base/control_groups.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;

// Empty if the file is absent.
template <class Value>
Value read_value(const fs::path& path) {
  Value value{};
  std::ifstream(path) >> value;
  return value;
}

fs::path folder_of(const fs::path& root, size_t cpu) {
  return root / "sys/devices/system/cpu" / ("cpu" + std::to_string(cpu));
}

// Whether a file such as "0-7,12" names the CPU.
bool lists(const fs::path& path, size_t cpu) {
  std::ifstream file(path);
  for (size_t first = 0; file >> first; file.ignore()) {
    size_t last = first;
    if (file.peek() == '-') file.ignore() >> last;
    if (first <= cpu && cpu <= last) return true;
  }
  return false;
}

// A process that is confined to efficiency cores keeps them.
void drop_efficiency_cores(const fs::path& root, std::vector<size_t>& cpus) {
  const auto is_intel_small = [&](size_t cpu) { return !lists(root / "sys/devices/cpu_core/cpus", cpu); };
  if (!std::ranges::all_of(cpus, is_intel_small)) std::erase_if(cpus, is_intel_small);

  // Arm's little cores have about half the capacity of the largest or less. Its middle ones are worth having.
  const auto capacity = [&](size_t cpu) { return read_value<size_t>(folder_of(root, cpu) / "cpu_capacity"); };
  size_t highest = 0;
  for (const size_t cpu : cpus) highest = std::max(highest, capacity(cpu));
  std::erase_if(cpus, [&](size_t cpu) { return 5 * capacity(cpu) < 3 * highest; });
}

size_t count_physical(const fs::path& root, const std::vector<size_t>& cpus) {
  std::set<std::string> cores;  // each named by the list of its hardware threads
  for (const size_t cpu : cpus) {
    const auto siblings = read_value<std::string>(folder_of(root, cpu) / "topology/thread_siblings_list");
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return cores.size();
}

// Rounded down: threads that use up a quota early are all stopped until its period ends.
size_t quota_in_cores(const fs::path& root) {
  size_t cores = SIZE_MAX;
  const auto limit = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) cores = std::min(cores, static_cast<size_t>(quota / period));
  };
  for (const fs::path& group : control_groups(root, "")) {
    int64_t quota = 0;  // "max" fails to parse
    int64_t period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period) limit(quota, period);
  }
  for (const fs::path& group : control_groups(root, "cpu"))
    limit(read_value<int64_t>(group / "cpu.cfs_quota_us"), read_value<int64_t>(group / "cpu.cfs_period_us"));
  return cores;
}

}  // namespace

size_t linux_cores(const fs::path& root, std::vector<size_t> allowed) {
  drop_efficiency_cores(root, allowed);
  return std::max<size_t>(1, std::min(count_physical(root, allowed), quota_in_cores(root)));
}

// Level 0 is the fastest kind of core. Level 1 is "Efficiency" on most chips, but "Performance" on the M5
// Pro.
size_t mac_cores(const MacSettings& settings) {
  int cores = 0;
  for (int level = 0; level < settings.number("hw.nperflevels"); ++level) {
    const std::string prefix = "hw.perflevel" + std::to_string(level);
    const std::string name = settings.text(prefix + ".name");
    if (name.empty() ? level == 0 : name != "Efficiency") cores += settings.number(prefix + ".physicalcpu");
  }
  return static_cast<size_t>(std::max(1, cores > 0 ? cores : settings.number("hw.physicalcpu")));
}

}  // namespace quoll
