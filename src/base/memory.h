#pragma once

#include <cstddef>
#include <cstdint>

namespace quoll {

// Zeroed, page-aligned memory that takes up RAM only where it has been touched.
class Memory {
 public:
  enum class Pages { kSmall, kHuge };

  Memory() = default;
  explicit Memory(size_t bytes, Pages pages = Pages::kSmall);
  Memory(Memory&& other) noexcept;
  Memory& operator=(Memory&& other) noexcept;
  ~Memory();

  template <class T = uint8_t>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  size_t size() const { return size_; }

  // The bytes of every Memory that this thread has made. Two readings give the size of what lies between.
  static uint64_t made_by_this_thread();

 private:
  void* mapping_ = nullptr;
  size_t mapped_ = 0;
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace quoll
