#include "base/system.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <thread>

#include "base/available_memory.h"

#ifdef __APPLE__
#include <pthread/qos.h>
#include <sys/sysctl.h>
#else
#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>

#include "base/available_cores.h"
#endif

extern "C" char** environ;  // NOLINT(readability-redundant-declaration): macOS declares it nowhere

namespace quoll {
namespace {

size_t logical_cores() { return std::max(1U, std::thread::hardware_concurrency()); }

uint64_t installed_ram() {
  return static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
}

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

int start_program(const char* const* arguments, int output, int errors) {
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawnattr_init(&attributes);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
#ifdef __APPLE__
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_CLOEXEC_DEFAULT);
#elif defined(__GLIBC__) && __GLIBC_MINOR__ >= 34
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif
  pid_t id = -1;
  const int failure =
      ::posix_spawnp(&id, arguments[0], &actions, &attributes, const_cast<char* const*>(arguments), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  errno = failure;
  return failure == 0 ? id : -1;
}

#ifdef __APPLE__

namespace {

// 0 if the system does not know the name.
int setting(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return ::sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

size_t usable_cores() {
  for (const char* name : {"hw.perflevel0.physicalcpu", "hw.physicalcpu"})
    if (const int cores = setting(name); cores > 0) return static_cast<size_t>(cores);
  return logical_cores();
}

ArmFeatures arm_features() {
  return {.dot_product = setting("hw.optional.arm.FEAT_DotProd") != 0,
          .int8_matrices = setting("hw.optional.arm.FEAT_I8MM") != 0};
}

// macOS keeps little memory free and compresses other programs on demand, so a fixed share is left.
MachineMemory machine_memory() { return usual_memory(installed_ram()); }

FileTimes file_times(const struct stat& status) { return {status.st_mtimespec, status.st_ctimespec}; }

int reopen_uncached(int descriptor) {
  const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy >= 0) ::fcntl(copy, F_NOCACHE, 1);
  return copy;
}

void forget_cached(int /*descriptor*/, uint64_t /*offset*/, size_t /*bytes*/) {}  // F_NOCACHE always works

void lower_thread_priority() { ::pthread_set_qos_class_self_np(QOS_CLASS_UTILITY, 0); }

void prefer_huge_pages(void* /*address*/, size_t /*bytes*/) {}  // macOS takes no such advice

#else

size_t usable_cores() {
  cpu_set_t set;
  const bool known = ::sched_getaffinity(0, sizeof set, &set) == 0;  // not with more CPUs than a set holds
  std::vector<size_t> allowed;
  for (size_t cpu = 0; cpu < (known ? size_t{CPU_SETSIZE} : logical_cores()); ++cpu)
    if (!known || CPU_ISSET(cpu, &set)) allowed.push_back(cpu);
  return linux_cores("/", allowed);
}

ArmFeatures arm_features() {
#ifdef __aarch64__
  return {.dot_product = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0,
          .int8_matrices = (::getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0};
#else
  return {};
#endif
}

MachineMemory machine_memory() { return linux_memory("/", installed_ram()); }

FileTimes file_times(const struct stat& status) { return {status.st_mtim, status.st_ctim}; }

// Not by its path, which may name another file by now.
int reopen_uncached(int descriptor) {
  return ::open(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
}

void forget_cached(int descriptor, uint64_t offset, size_t bytes) {
  ::posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_DONTNEED);
}

// On Linux each thread has a nice value of its own.
void lower_thread_priority() { [[maybe_unused]] const int value = ::nice(10); }

void prefer_huge_pages(void* address, size_t bytes) { ::madvise(address, bytes, MADV_HUGEPAGE); }

#endif

}  // namespace quoll
