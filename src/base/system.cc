#include "base/system.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/available_memory.h"

#ifdef __APPLE__
#include <pthread/qos.h>
#include <sys/sysctl.h>
#else
#include <fmt/core.h>
#include <malloc.h>
#include <sched.h>

#include <fstream>
#include <set>
#include <string>

#include "base/units.h"
#endif

namespace quoll {
namespace {

size_t logical_cores() { return std::max(1U, std::thread::hardware_concurrency()); }

}  // namespace

uint64_t total_memory() { return machine_memory().total; }

void keep_heap_small() {
#ifdef __GLIBC__
  ::mallopt(M_ARENA_MAX, 4);
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 8 << 20);
  ::malloc_trim(0);
#endif
}

#ifdef __APPLE__

size_t usable_cores() {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"}) {
    int cores = 0;
    size_t size = sizeof cores;
    if (::sysctlbyname(name, &cores, &size, nullptr, 0) == 0 && cores > 0) return static_cast<size_t>(cores);
  }
  return logical_cores();
}

void lower_thread_priority() { ::pthread_set_qos_class_self_np(QOS_CLASS_UTILITY, 0); }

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

// On Linux each thread has a nice value of its own.
void lower_thread_priority() { [[maybe_unused]] const int value = ::nice(10); }

void prefer_huge_pages(void* address, size_t bytes) { ::madvise(address, bytes, MADV_HUGEPAGE); }

#endif

}  // namespace quoll
