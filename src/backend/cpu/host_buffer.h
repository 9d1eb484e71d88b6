#pragma once

#include <cstring>

#include "backend/backend.h"
#include "base/memory.h"

namespace quoll {

class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(size_t bytes) : memory_(bytes, Memory::Pages::kHuge) {}

  size_t size() const override { return memory_.size(); }
  void clear() override { std::memset(memory_.data(), 0, size()); }

  void copy_from(const Buffer& other) override { std::memcpy(memory_.data(), data<uint8_t>(other), size()); }

  void read(size_t offset, std::span<uint8_t> out) const override {
    std::memcpy(out.data(), memory_.data() + offset, out.size());
  }

  void write(size_t offset, std::span<const uint8_t> in) override {
    std::memcpy(memory_.data() + offset, in.data(), in.size());
  }

  // The memory of a buffer that the CPU back end made.
  template <class T>
  static T* data(const Buffer& buffer) {
    return static_cast<const HostBuffer&>(buffer).memory_.data<T>();
  }

 private:
  Memory memory_;
};

}  // namespace quoll
