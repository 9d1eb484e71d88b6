// Sequences' buffers belong to RAM, where the prompt cache shares and saves them. A GPU works on copies in
// slots of its own. What it writes there returns to RAM only when somebody reads it or the slot is needed.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "base/memory.h"

namespace quoll {

class Mirror;

// Equal versions stand for equal contents.
using Version = uint64_t;

class MirroredBuffer final : public Buffer {
 public:
  // One mutex serves all buffers and mirrors of a back end.
  MirroredBuffer(size_t bytes, std::shared_ptr<std::mutex> mutex);
  MirroredBuffer(const MirroredBuffer&) = delete;
  MirroredBuffer& operator=(const MirroredBuffer&) = delete;
  ~MirroredBuffer() override;

  size_t size() const override { return memory_.size(); }
  void clear() override;
  void copy_from(const Buffer& other) override;
  void read(size_t offset, std::span<uint8_t> out) const override;
  void write(size_t offset, std::span<const uint8_t> in) override;

  // For a buffer that no mirror ever holds.
  uint8_t* data() const { return memory_.data(); }

 private:
  friend class Mirror;

  // With the mutex held.
  void bring_home() const;
  void disown() const;

  Memory memory_;
  std::shared_ptr<std::mutex> mutex_;
  Version version_;
  mutable Mirror* newer_in_ = nullptr;  // if not null, `memory_` is out of date
  mutable size_t slot_ = 0;
};

// Slots on a device, each with room for one buffer. Call it only while the device is idle.
class Mirror {
 public:
  using Transfer = std::function<void(size_t slot, uint8_t* bytes)>;

  Mirror(size_t slots, Transfer upload, Transfer download, std::shared_ptr<std::mutex> mutex);
  Mirror(const Mirror&) = delete;
  Mirror& operator=(const Mirror&) = delete;
  ~Mirror();

  // Puts each list of buffers into consecutive slots, where they lie already if that can be, and returns the
  // first slot of each. Lists get room to grow.
  using List = std::vector<Buffer*>;
  std::vector<size_t> place_lists(std::span<const List> lists);

  // The same for single buffers, which take the slots that were used least recently.
  std::vector<size_t> place_each(std::span<Buffer* const> buffers);

  // The device is about to change the buffer in this slot.
  void will_write(size_t slot, Buffer& buffer);

 private:
  friend class MirroredBuffer;

  struct Slot {
    Version version = 0;
    const MirroredBuffer* owner = nullptr;  // whose only current copy this is
    uint64_t last_used = 0;
  };

  struct Span {
    size_t first = 0, end = 0;
  };

  void fill(size_t index, const Buffer& buffer);
  size_t matching(const List& list, size_t first) const;
  bool keep_in_place(const List& list, std::span<const Span> taken, Span& span) const;
  bool find_gap(size_t length, std::vector<Span> taken, Span& span) const;

  std::vector<Slot> slots_;
  Transfer upload_, download_;
  std::shared_ptr<std::mutex> mutex_;
  uint64_t clock_ = 0;
};

}  // namespace quoll
