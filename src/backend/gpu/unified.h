// For a GPU that works in RAM, where a copy would cost as much again. Each buffer is stored once: in a slot,
// or in memory of its own while all slots are taken. A buffer gets to a slot by changing places with the one
// that is there, so no batch may name a buffer twice.
#pragma once

#include <set>

#include "backend/gpu/slots.h"

namespace quoll {

class UnifiedSlots final : public Slots {
 public:
  using Slots::Slots;
  ~UnifiedSlots() override;

  std::unique_ptr<Buffer> allocate(size_t bytes) override;
  void compact() override;
  void will_write(size_t slot, Buffer& buffer) override;

  size_t buffers_outside() const { return outside_.size(); }

 private:
  class Stored;

  // With the mutex held.
  void fill(size_t slot, Buffer& buffer) override;
  size_t free_slot() const;  // the number of slots if there is none
  void move_in(Stored& buffer, size_t slot);

  std::set<Stored*> outside_;  // those with memory of their own
};

}  // namespace quoll
