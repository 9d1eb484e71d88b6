#include "base/memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <utility>

#include "base/out_of_memory.h"
#include "base/system.h"
#include "base/units.h"

// AddressSanitizer knows nothing of a mapping's bounds unless it is told.
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
constexpr size_t kGuardBytes = 4096;
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
constexpr size_t kGuardBytes = 0;
#endif

namespace quoll {
namespace {

thread_local uint64_t* dry_run_bytes = nullptr;

}  // namespace

uint64_t Memory::dry_run(const std::function<void()>& make) {
  uint64_t bytes = 0;
  const std::unique_ptr<uint64_t, void (*)(uint64_t*)> scope(dry_run_bytes = &bytes,
                                                             [](uint64_t*) { dry_run_bytes = nullptr; });
  make();
  return bytes;
}

Memory::Memory(size_t bytes, Pages pages) : size_(bytes) {
  if (dry_run_bytes != nullptr) *dry_run_bytes += bytes;
  if (bytes == 0 || dry_run_bytes != nullptr) return;
  constexpr size_t kHugePage = size_t{2} << 20;
  const size_t alignment = pages == Pages::kHuge && bytes >= kHugePage ? kHugePage : 1;
  mapped_ = bytes + alignment - 1 + kGuardBytes;
  mapping_ = ::mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping_ == MAP_FAILED)
    throw OutOfMemory(
        Code::kSystem,
        "Cannot reserve {} of memory: {}. Close other programs, or use a smaller model or context.",
        format_bytes(bytes), std::strerror(errno));
  const auto address = reinterpret_cast<uintptr_t>(mapping_);
  data_ = static_cast<uint8_t*>(mapping_) + (round_up(address, alignment) - address);
  if (alignment > 1) prefer_huge_pages(data_, bytes);
  ASAN_POISON_MEMORY_REGION(data_ + size_, kGuardBytes);
}

Memory::Memory(Memory&& other) noexcept { *this = std::move(other); }

Memory& Memory::operator=(Memory&& other) noexcept {
  std::swap(mapping_, other.mapping_);
  std::swap(mapped_, other.mapped_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Memory::~Memory() {
  if (mapping_ == nullptr) return;
  ASAN_UNPOISON_MEMORY_REGION(data_ + size_, kGuardBytes);
  ::munmap(mapping_, mapped_);
}

}  // namespace quoll
