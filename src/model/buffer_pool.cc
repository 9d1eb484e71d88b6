#include "model/buffer_pool.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <list>
#include <map>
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
  struct Account {
    uint64_t lent = 0, spare = 0, reserved = 0;  // bytes
  };
  std::map<Holds, Account> accounts;

  // What would count against the limit, with `more` bytes of one kind.
  enum class Spares { kKept, kDropped };
  uint64_t charge(Spares spares, Holds kind, uint64_t more) {
    accounts.try_emplace(kind);
    uint64_t sum = 0;
    for (const auto& [holds, bytes] : accounts)
      sum += std::max(bytes.reserved,
                      bytes.lent + (spares == Spares::kKept ? bytes.spare : 0) + (holds == kind ? more : 0));
    return sum;
  }

  void put_back(Buffers::iterator buffer) {
    const std::lock_guard lock(mutex);
    accounts[buffer->holds].lent -= footprint(buffer->buffer->size());
    accounts[buffer->holds].spare += footprint(buffer->buffer->size());
    spare.splice(spare.begin(), lent, buffer);
    released.notify_one();
  }

  void add_spare(Holds holds, std::unique_ptr<Buffer> buffer) {
    spare.push_front({holds, std::move(buffer)});
    accounts[holds].spare += footprint(spare.front().buffer->size());
  }

  void drop_oldest_spare() {
    accounts[spare.back().holds].spare -= footprint(spare.back().buffer->size());
    spare.pop_back();
  }
};

BufferPool::BufferPool(Backend& backend) : backend_(backend), shelf_(std::make_shared<Shelf>()) {}

uint64_t BufferPool::footprint(size_t bytes) { return round_up(bytes, size_t{16} << 10); }

void BufferPool::set_limit(uint64_t bytes, Reclaim reclaim) {
  limit_ = bytes;
  reclaim_ = std::move(reclaim);
}

void BufferPool::reserve(Holds holds, uint64_t bytes) {
  const std::lock_guard lock(shelf_->mutex);
  shelf_->accounts[holds].reserved = bytes;
}

void BufferPool::make_room(Holds holds, uint64_t bytes) {
  std::unique_lock lock(shelf_->mutex);
  const auto fits = [&] { return shelf_->charge(Shelf::Spares::kDropped, holds, bytes) <= limit_; };
  while (!fits()) {
    lock.unlock();
    const bool reclaimed = reclaim_ && reclaim_();
    lock.lock();
    if (!reclaimed && !shelf_->released.wait_for(lock, kPatience, fits))
      throw Error(Code::kSystem,
                  "The {} planned for the context are in use. Try again, or raise --cache-ram.",
                  format_bytes(limit_));
  }
}

std::shared_ptr<Buffer> BufferPool::take(Holds holds, size_t bytes, Contents contents) {
  const uint64_t cost = footprint(bytes);
  make_room(holds, cost);

  std::unique_lock lock(shelf_->mutex);
  auto buffer = find_kind(shelf_->spare, holds, bytes);
  const bool fresh = buffer == shelf_->spare.end();
  if (fresh) {
    while (!shelf_->spare.empty() && shelf_->charge(Shelf::Spares::kKept, holds, cost) > limit_)
      shelf_->drop_oldest_spare();
    shelf_->add_spare(holds, backend_.allocate(holds, bytes));
    buffer = shelf_->spare.begin();
  }
  shelf_->lent.splice(shelf_->lent.end(), shelf_->spare, buffer);
  shelf_->accounts[holds].spare -= cost;
  shelf_->accounts[holds].lent += cost;
  lock.unlock();

  std::shared_ptr<Buffer> loan(buffer->buffer.get(),
                               [shelf = shelf_, buffer](Buffer*) { shelf->put_back(buffer); });
  if (!fresh && contents == Contents::kZero) loan->clear();
  return loan;
}

void BufferPool::prepare_spare(size_t bytes) {
  std::unique_lock lock(shelf_->mutex);
  if (bytes == 0 || shelf_->charge(Shelf::Spares::kKept, Holds::kState, footprint(bytes)) > limit_) return;
  if (find_kind(shelf_->spare, Holds::kState, bytes) != shelf_->spare.end()) return;
  lock.unlock();
  std::unique_ptr<Buffer> buffer = backend_.allocate(Holds::kState, bytes);
  buffer->clear();  // faults it in
  lock.lock();
  shelf_->add_spare(Holds::kState, std::move(buffer));
}

void BufferPool::drop_spares() {
  const std::lock_guard lock(shelf_->mutex);
  while (!shelf_->spare.empty()) shelf_->drop_oldest_spare();
}

uint64_t BufferPool::used() const {
  const std::lock_guard lock(shelf_->mutex);
  uint64_t bytes = 0;
  for (const auto& entry : shelf_->accounts) bytes += entry.second.lent;
  return bytes;
}

uint64_t BufferPool::held() const {
  const std::lock_guard lock(shelf_->mutex);
  uint64_t bytes = 0;
  for (const auto& entry : shelf_->accounts) bytes += entry.second.lent + entry.second.spare;
  return bytes;
}

}  // namespace quoll
