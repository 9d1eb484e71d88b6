#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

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

  // The bytes of every Memory that `make` constructs. They are only counted, and have no data.
  static uint64_t dry_run(const std::function<void()>& make);

 private:
  void* mapping_ = nullptr;
  size_t mapped_ = 0;
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace quoll
