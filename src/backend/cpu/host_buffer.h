#pragma once

#include <cstring>
#include <memory>

#include "backend/backend.h"
#include "base/memory.h"

namespace quoll {

class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(size_t bytes) : memory_(bytes, Memory::Pages::kHuge) {}

  std::shared_ptr<Buffer> clone() const override {
    auto copy = std::make_shared<HostBuffer>(memory_.size());
    std::memcpy(copy->memory_.data(), memory_.data(), memory_.size());
    return copy;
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
