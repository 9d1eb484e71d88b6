#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "backend/backend.h"

namespace quoll {

// The sequences' memory of two back ends that share a model. Each buffer joins a part for each side, 0 and 1.
class JoinedStates {
 public:
  // Of both together, with the reservations of side 1. Called once, first.
  Footprint join(const Footprint& first, Footprint second);

  using AllocatePart = std::function<std::unique_ptr<Buffer>(size_t side, size_t bytes)>;
  std::unique_ptr<Buffer> allocate(BufferKind kind, size_t bytes, const AllocatePart& allocate_part) const;

  // With only that side's parts. It serves until the next call for that side.
  const Batch& batch_for(size_t side, const Batch& batch);

  // Null if that side needs none.
  static Buffer* part_of(const Buffer* joined, size_t side);

 private:
  std::array<StateSizes, 2> sizes_;
  std::array<Batch, 2> batches_;
  std::array<std::vector<std::vector<std::shared_ptr<Buffer>>>, 2> pages_;  // of each run
};

}  // namespace quoll
