// With a card, sequences' buffers belong to RAM, where the prompt cache shares and saves them, and the slots
// hold copies. What the card writes there returns to RAM only when somebody reads it or the slot is needed.
#pragma once

#include "backend/gpu/slots.h"
#include "base/memory.h"

namespace quoll {

class Mirror;

class MirroredBuffer final : public VersionedBuffer {
 public:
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
  mutable Mirror* newer_in_ = nullptr;  // if not null, `memory_` is out of date
  mutable size_t slot_ = 0;
};

class Mirror final : public Slots {
 public:
  using Slots::Slots;
  ~Mirror() override;

  std::unique_ptr<Buffer> allocate(size_t bytes) override;
  void will_write(size_t slot, Buffer& buffer) override;

 private:
  friend class MirroredBuffer;

  void fill(size_t index, Buffer& buffer) override;
};

}  // namespace quoll
