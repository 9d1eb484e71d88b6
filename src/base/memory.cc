#include "base/memory.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "base/units.h"

namespace quoll {

Memory::Memory(size_t bytes, Pages pages) : size_(bytes) {
  if (bytes == 0) return;
  constexpr size_t kHugePage = size_t{2} << 20;
  const size_t alignment = pages == Pages::kHuge && bytes >= kHugePage ? kHugePage : 1;
  mapped_ = bytes + alignment - 1;
  mapping_ = ::mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping_ == MAP_FAILED)
    throw Error(Code::kSystem,
                "Cannot reserve {} of memory: {}. Close other programs, or use a smaller model or context.",
                format_bytes(bytes), std::strerror(errno));
  const auto address = reinterpret_cast<uintptr_t>(mapping_);
  data_ = static_cast<uint8_t*>(mapping_) + (round_up(address, alignment) - address);
  if (alignment > 1) prefer_huge_pages(data_, bytes);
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
  if (mapping_ != nullptr) ::munmap(mapping_, mapped_);
}

}  // namespace quoll
