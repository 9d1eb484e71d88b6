#include "base/system.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#ifdef __APPLE__
#include <sys/sysctl.h>
#else
#include <fmt/core.h>
#include <sched.h>

#include <fstream>
#include <set>
#include <string>

#include "base/units.h"
#endif

namespace quoll {
namespace {

size_t logical_cores() { return std::max(1U, std::thread::hardware_concurrency()); }

uint64_t physical_memory() {
  return static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
}

}  // namespace

#ifdef __APPLE__

size_t usable_cores() {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int cores = 0;
    size_t size = sizeof cores;
    if (::sysctlbyname(name, &cores, &size, nullptr, 0) == 0 && cores > 0) return static_cast<size_t>(cores);
  }
  return logical_cores();
}

uint64_t total_memory() { return physical_memory(); }

void prefer_huge_pages(void* /*address*/, size_t /*bytes*/) {}  // macOS takes no such advice

#else

size_t usable_cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return logical_cores();
  std::set<std::string> cores;  // each named by the list of its hardware threads
  for (size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    cores.insert(siblings);
  }
  size_t quota = 0;  // the file says "max" when there is none, which fails to parse
  size_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0)
    return std::min(cores.size(), ceil_div(quota, period));
  return cores.size();
}

uint64_t total_memory() {
  uint64_t total = physical_memory();
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"})
    if (uint64_t limit = 0; std::ifstream(path) >> limit) total = std::min(total, limit);
  return total;
}

void prefer_huge_pages(void* address, size_t bytes) { ::madvise(address, bytes, MADV_HUGEPAGE); }

#endif

}  // namespace quoll
