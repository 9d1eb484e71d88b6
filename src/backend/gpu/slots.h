// A GPU keeps the pages and states that it works on in slots, each with room for one buffer. This file
// decides which buffer goes to which slot. How its bytes get there depends on the memory: see mirror.h and
// unified.h.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backend/backend.h"

namespace quoll {

// Equal versions stand for equal contents.
using Version = uint64_t;
Version new_version();

class VersionedBuffer : public Buffer {
 public:
  Version version = new_version();
};

// Of the bytes of a slot from `offset` on.
struct Transfers {
  std::function<void(size_t slot, size_t offset, std::span<const uint8_t> bytes)> upload;
  std::function<void(size_t slot, size_t offset, std::span<uint8_t> bytes)> download;
};

// Call it only while the device is idle. Its buffers may outlive it.
class Slots {
 public:
  // One mutex serves all slots and buffers of a back end.
  Slots(size_t count, Transfers transfers, std::shared_ptr<std::mutex> mutex)
      : slots_(count), transfers_(std::move(transfers)), mutex_(std::move(mutex)) {}
  Slots(const Slots&) = delete;
  Slots& operator=(const Slots&) = delete;
  virtual ~Slots() = default;

  // Of a slot's size, and zeroed.
  virtual std::unique_ptr<Buffer> allocate(size_t bytes) = 0;

  // Gives back the RAM that free slots make needless.
  virtual void compact() {}

  // Puts each list of buffers into consecutive slots, where they lie already if that can be, and returns the
  // first slot of each. Lists get room to grow.
  using List = std::vector<Buffer*>;
  std::vector<size_t> place_lists(std::span<const List> lists);

  // The same for single buffers, which take the slots that were used least recently.
  std::vector<size_t> place_each(std::span<Buffer* const> buffers);

  // The device is about to change the buffer in this slot.
  virtual void will_write(size_t slot, Buffer& buffer) = 0;

 protected:
  struct Slot {
    Version version = 0;
    VersionedBuffer* owner = nullptr;  // whose only current copy this is
    uint64_t last_used = 0;
  };

  // With the mutex held.
  virtual void fill(size_t slot, Buffer& buffer) = 0;

  std::vector<Slot> slots_;
  const Transfers transfers_;
  const std::shared_ptr<std::mutex> mutex_;

 private:
  struct Span {
    size_t first = 0, end = 0;
  };

  void use(size_t slot, Buffer& buffer);
  size_t matching(const List& list, size_t first) const;
  bool keep_in_place(const List& list, std::span<const Span> taken, Span& span) const;
  bool find_gap(size_t length, std::vector<Span> taken, Span& span) const;

  uint64_t clock_ = 0;
};

}  // namespace quoll
