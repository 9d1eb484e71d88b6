#include "base/system.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <string>
#include <thread>

#include "base/available_cores.h"
#include "base/available_memory.h"
#include "base/units.h"

#ifdef __APPLE__
#include <mach/mach.h>
#include <pthread/qos.h>
#include <sys/sysctl.h>
#else
#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#endif

extern "C" char** environ;  // NOLINT(readability-redundant-declaration): macOS declares it nowhere

namespace quoll {
namespace {

uint64_t installed_ram() { return static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES)) * system_page_bytes(); }

rlim_t address_space() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_AS, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

}  // namespace

size_t system_page_bytes() { return static_cast<size_t>(::sysconf(_SC_PAGESIZE)); }

uint64_t total_memory() { return machine_memory().total; }

bool address_space_is_limited() { return address_space() != RLIM_INFINITY; }

void keep_heap_small() {
#ifdef __GLIBC__
  ::mallopt(M_ARENA_MAX, address_space_is_limited() ? 1 : 4);  // each further heap reserves 64 MB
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
int setting(const std::string& name) {
  int value = 0;
  size_t size = sizeof value;
  return ::sysctlbyname(name.c_str(), &value, &size, nullptr, 0) == 0 ? value : 0;
}

std::string text_setting(const std::string& name) {
  char text[64] = {};
  size_t size = sizeof text - 1;
  return ::sysctlbyname(name.c_str(), text, &size, nullptr, 0) == 0 ? text : "";
}

// What Activity Monitor shows as this process's memory.
uint64_t own_footprint() {
  task_vm_info_data_t info{};
  mach_msg_type_number_t count = TASK_VM_INFO_COUNT;
  const kern_return_t status =
      ::task_info(mach_task_self(), TASK_VM_INFO, reinterpret_cast<task_info_t>(&info), &count);
  return status == KERN_SUCCESS ? info.phys_footprint : 0;
}

}  // namespace

size_t usable_cores() { return mac_cores({.number = setting, .text = text_setting}); }

std::string cpu_name() { return text_setting("machdep.cpu.brand_string"); }

ArmFeatures arm_features() {
  return {.dot_product = setting("hw.optional.arm.FEAT_DotProd") != 0,
          .int8_matrices = setting("hw.optional.arm.FEAT_I8MM") != 0};
}

MachineMemory machine_memory() {
  static const host_t host = ::mach_host_self();  // each call takes a reference to the port
  vm_statistics64_data_t counts{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  if (::host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&counts), &count) !=
      KERN_SUCCESS)
    return usual_memory(installed_ram());
  const MacPages pages{.page_bytes = vm_kernel_page_size,
                       .wired = counts.wire_count,
                       .compressor = counts.compressor_page_count,
                       .anonymous = counts.internal_page_count,
                       .purgeable = counts.purgeable_count};
  return mac_memory(installed_ram(), pages, own_footprint());
}

FileTimes file_times(const struct stat& status) { return {status.st_mtimespec, status.st_ctimespec}; }

int reopen_uncached(int descriptor) {
  const int copy = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy >= 0) ::fcntl(copy, F_NOCACHE, 1);
  return copy;
}

void forget_cached(int /*descriptor*/, uint64_t /*offset*/, size_t /*bytes*/) {}  // F_NOCACHE always works

void start_caching(int descriptor, uint64_t offset, size_t bytes) {
  radvisory advice{static_cast<off_t>(offset), static_cast<int>(bytes)};
  ::fcntl(descriptor, F_RDADVISE, &advice);
}

void lower_thread_priority() { ::pthread_set_qos_class_self_np(QOS_CLASS_UTILITY, 0); }

void prefer_huge_pages(void* /*address*/, size_t /*bytes*/) {}  // macOS takes no such advice

#else

size_t usable_cores() {
  cpu_set_t set;
  const bool known = ::sched_getaffinity(0, sizeof set, &set) == 0;  // not with more CPUs than a set holds
  const size_t cpus = known ? size_t{CPU_SETSIZE} : std::thread::hardware_concurrency();
  std::vector<size_t> allowed;
  for (size_t cpu = 0; cpu < cpus; ++cpu)
    if (!known || CPU_ISSET(cpu, &set)) allowed.push_back(cpu);
  return linux_cores("/", allowed);
}

std::string cpu_name() {
  constexpr std::string_view kKey = "model name\t: ";
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);)
    if (line.starts_with(kKey)) return line.substr(kKey.size());
  return "";
}

ArmFeatures arm_features() {
#ifdef __aarch64__
  return {.dot_product = (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0,
          .int8_matrices = (::getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0};
#else
  return {};
#endif
}

MachineMemory machine_memory() {
  MachineMemory memory = linux_memory("/", installed_ram());
  if (!address_space_is_limited()) return memory;
  // Stacks are reserved whole: those of 512 connections, of the workers, and of a few other threads.
  const uint64_t stacks = 256 * kMiB + 8 * kMiB * (usable_cores() + 8);
  const uint64_t room = address_space() - std::min<uint64_t>(address_space(), stacks);
  memory.under_ulimit = room < memory.available;
  memory.total = std::min(memory.total, room);
  memory.available = std::min(memory.available, room);
  return memory;
}

FileTimes file_times(const struct stat& status) { return {status.st_mtim, status.st_ctim}; }

// Not by its path, which may name another file by now.
int reopen_uncached(int descriptor) {
  return ::open(("/proc/self/fd/" + std::to_string(descriptor)).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
}

void forget_cached(int descriptor, uint64_t offset, size_t bytes) {
  ::posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_DONTNEED);
}

void start_caching(int descriptor, uint64_t offset, size_t bytes) {
  ::posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_WILLNEED);
}

// On Linux each thread has a nice value of its own.
void lower_thread_priority() { [[maybe_unused]] const int value = ::nice(10); }

void prefer_huge_pages(void* address, size_t bytes) { ::madvise(address, bytes, MADV_HUGEPAGE); }

#endif

}  // namespace quoll
