#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace quoll {

// Which of a layer's experts a GPU caches, and which are worth sending to it. Sending one takes about as long
// as the CPU needs to multiply it by kRowsWorthSending rows, so most misses are left to the CPU.
class ExpertSlots {
 public:
  static constexpr size_t kRowsWorthSending = 64;

  ExpertSlots(size_t experts, size_t slots, size_t layer);

  // Starts a pass in which rows[e] rows chose expert e. Returns the experts that so many rows chose that they
  // should be sent for this pass alone, the busiest last, so that those stay.
  std::vector<size_t> begin(std::span<const size_t> rows);

  // Now and then, an absent expert of this pass that has lately been chosen far more often than the one that
  // it would replace.
  std::optional<size_t> favourite(std::span<const size_t> rows) const;

  // Empties the slot that was used least recently, and returns it. fill() follows once the weights are there.
  size_t vacate();
  void fill(size_t slot, size_t expert);

  size_t size() const { return slots_.size(); }
  std::optional<size_t> slot_of(size_t expert) const { return places_[expert]; }

 private:
  struct Slot {
    std::optional<size_t> expert;
    uint64_t last_used = 0;
  };

  size_t oldest() const;

  std::vector<Slot> slots_;
  std::vector<std::optional<size_t>> places_;
  std::vector<size_t> recent_;  // passes that chose each expert, halved from time to time
  uint64_t passes_;
  uint64_t clock_ = 0, pass_start_ = 0;
};

}  // namespace quoll
