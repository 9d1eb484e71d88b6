#include "model/buffer_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace quoll {
namespace {

// For another thread to finish with a buffer that it is reading.
constexpr std::chrono::seconds kPatience{5};

struct Kept {
  Holds holds;
  std::unique_ptr<Buffer> buffer;
};

// Buffers move between lists by splicing, so releasing one cannot fail.
using Buffers = std::list<Kept>;

Buffers::iterator find_kind(Buffers& buffers, Holds holds, size_t bytes) {
  return std::ranges::find_if(
      buffers, [&](const Kept& kept) { return kept.holds == holds && kept.buffer->size() == bytes; });
}

}  // namespace

struct BufferPool::Shelf {
  std::mutex mutex;
  std::condition_variable released;
  Buffers lent, spare;  // the latest spare first
  uint64_t lent_bytes = 0, spare_bytes = 0;

  void put_back(Buffers::iterator buffer) {
    const std::lock_guard lock(mutex);
    lent_bytes -= footprint(buffer->buffer->size());
    spare_bytes += footprint(buffer->buffer->size());
    spare.splice(spare.begin(), lent, buffer);
    released.notify_one();
  }

  void add_spare(Holds holds, std::unique_ptr<Buffer> buffer) {
    spare.push_front({holds, std::move(buffer)});
    spare_bytes += footprint(spare.front().buffer->size());
  }

  void drop_spares_above(uint64_t bytes) {
    for (; !spare.empty() && lent_bytes + spare_bytes > bytes; spare.pop_back())
      spare_bytes -= footprint(spare.back().buffer->size());
  }
};

BufferPool::BufferPool(Backend& backend) : backend_(backend), shelf_(std::make_shared<Shelf>()) {}

uint64_t BufferPool::footprint(size_t bytes) { return round_up(bytes, size_t{16} << 10); }

void BufferPool::set_limit(uint64_t bytes, Reclaim reclaim) {
  limit_ = bytes;
  reclaim_ = std::move(reclaim);
}

void BufferPool::make_room(uint64_t bytes) {
  while (used() + bytes > limit_) {
    if (reclaim_ && reclaim_()) continue;
    std::unique_lock lock(shelf_->mutex);
    if (!shelf_->released.wait_for(lock, kPatience, [&] { return shelf_->lent_bytes + bytes <= limit_; }))
      throw Error(Code::kSystem,
                  "The {} planned for the context are in use. Try again, or raise --cache-ram.",
                  format_bytes(limit_));
  }
}

std::shared_ptr<Buffer> BufferPool::take(Holds holds, size_t bytes, Contents contents) {
  const uint64_t cost = footprint(bytes);
  make_room(cost);

  std::unique_lock lock(shelf_->mutex);
  auto buffer = find_kind(shelf_->spare, holds, bytes);
  const bool fresh = buffer == shelf_->spare.end();
  if (fresh) {
    shelf_->drop_spares_above(limit_ - cost);
    shelf_->add_spare(holds, backend_.allocate(holds, bytes));
    buffer = shelf_->spare.begin();
  }
  shelf_->lent.splice(shelf_->lent.end(), shelf_->spare, buffer);
  shelf_->spare_bytes -= cost;
  shelf_->lent_bytes += cost;
  lock.unlock();

  std::shared_ptr<Buffer> loan(buffer->buffer.get(),
                               [shelf = shelf_, buffer](Buffer*) { shelf->put_back(buffer); });
  if (!fresh && contents == Contents::kZero) loan->clear();
  return loan;
}

void BufferPool::prepare_spare(size_t bytes) {
  if (bytes == 0 || held() + footprint(bytes) > limit_) return;
  std::unique_lock lock(shelf_->mutex);
  if (find_kind(shelf_->spare, Holds::kState, bytes) != shelf_->spare.end()) return;
  lock.unlock();
  std::unique_ptr<Buffer> buffer = backend_.allocate(Holds::kState, bytes);
  buffer->clear();  // faults it in
  lock.lock();
  shelf_->add_spare(Holds::kState, std::move(buffer));
}

void BufferPool::drop_spares() {
  const std::lock_guard lock(shelf_->mutex);
  shelf_->drop_spares_above(0);
}

uint64_t BufferPool::used() const {
  const std::lock_guard lock(shelf_->mutex);
  return shelf_->lent_bytes;
}

uint64_t BufferPool::held() const {
  const std::lock_guard lock(shelf_->mutex);
  return shelf_->lent_bytes + shelf_->spare_bytes;
}

}  // namespace quoll
