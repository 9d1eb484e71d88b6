// What the machine offers. Calls that differ between Linux and macOS live behind this header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <string>

struct stat;

namespace quoll {

// Physical performance cores that this process may use, within its affinity and its container's quota.
size_t usable_cores();

// As its maker calls it. Empty where the system does not say, as Linux on Arm.
std::string cpu_name();

// Optional instructions of 64-bit Arm, which only the system can report. Other CPUs have neither.
struct ArmFeatures {
  bool dot_product = false;    // sdot
  bool int8_matrices = false;  // i8mm
};
ArmFeatures arm_features();

// Bytes of RAM, or the container's limit if that is lower.
uint64_t total_memory();

// Whether `ulimit -v` is set, under which memory counts once it is reserved, used or not.
bool address_space_is_limited();

struct FileTimes {
  std::timespec written, changed;
};
FileTimes file_times(const struct ::stat& status);

// A second descriptor for an open file, whose reads bypass the page cache; -1 if the file system has none.
int reopen_uncached(int descriptor);

// Asks the system to drop part of a file from the page cache.
void forget_cached(int descriptor, uint64_t offset, size_t bytes);

size_t system_page_bytes();

// Asks the system to start reading part of a file into the page cache, and does not wait.
void start_caching(int descriptor, uint64_t offset, size_t bytes);

// Returns freed memory to the system, now and from now on. Left alone, glibc keeps up to 64 MB of it in
// each of eight heaps for each core.
void keep_heap_small();

// Starts a program from the PATH, without a shell, and with no descriptors but these two and an empty input.
// Returns its process id, or -1 with errno set.
int start_program(const char* const* arguments, int output, int errors);

// Lets the calling thread give way to the others.
void lower_thread_priority();

// Asks for large pages behind a mapping. Streaming weights through 4 kB pages costs a TLB miss each.
void prefer_huge_pages(void* address, size_t bytes);

}  // namespace quoll
