#include "model/buffer_pool.h"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "base/units.h"

namespace quoll {
namespace {

struct Kept {
  BufferKind kind;
  std::unique_ptr<Buffer> buffer;
};

// Buffers move between lists by splicing, so releasing one cannot fail.
using Buffers = std::list<Kept>;

Buffers::iterator find_kind(Buffers& buffers, BufferKind kind, size_t bytes) {
  return std::ranges::find_if(
      buffers, [&](const Kept& kept) { return kept.kind == kind && kept.buffer->size() == bytes; });
}

}  // namespace

struct BufferPool::FreeList {
  std::mutex mutex;
  Buffers lent, spare;  // the latest spare first
  struct Account {
    uint64_t lent = 0, spare = 0, reserved = 0;  // bytes
  };
  std::map<BufferKind, Account> accounts;

  // What would count against the limit, with `more` bytes of one kind.
  enum class Spares { kKept, kDropped };
  uint64_t charge(Spares spares, BufferKind kind, uint64_t more) {
    accounts.try_emplace(kind);
    uint64_t sum = 0;
    for (const auto& [other, bytes] : accounts)
      sum += std::max(bytes.reserved,
                      bytes.lent + (spares == Spares::kKept ? bytes.spare : 0) + (other == kind ? more : 0));
    return sum;
  }

  void put_back(Buffers::iterator buffer) {
    const std::lock_guard lock(mutex);
    accounts[buffer->kind].lent -= footprint(buffer->buffer->size());
    accounts[buffer->kind].spare += footprint(buffer->buffer->size());
    spare.splice(spare.begin(), lent, buffer);
  }

  void add_spare(BufferKind kind, std::unique_ptr<Buffer> buffer) {
    spare.push_front({kind, std::move(buffer)});
    accounts[kind].spare += footprint(spare.front().buffer->size());
  }

  void drop_oldest_spare() {
    accounts[spare.back().kind].spare -= footprint(spare.back().buffer->size());
    spare.pop_back();
  }
};

BufferPool::BufferPool(BufferAllocator& backend)
    : backend_(backend), free_list_(std::make_shared<FreeList>()) {}

uint64_t BufferPool::footprint(size_t bytes) { return round_up(bytes, size_t{16} << 10); }

void BufferPool::set_limit(uint64_t bytes, Reclaim reclaim) {
  limit_ = bytes;
  reclaim_ = std::move(reclaim);
}

void BufferPool::reserve(BufferKind kind, uint64_t bytes) {
  const std::lock_guard lock(free_list_->mutex);
  free_list_->accounts[kind].reserved = bytes;
}

void BufferPool::make_room(BufferKind kind, uint64_t bytes) {
  std::unique_lock lock(free_list_->mutex);
  const auto fits = [&] { return free_list_->charge(FreeList::Spares::kDropped, kind, bytes) <= limit_; };
  while (!fits()) {
    lock.unlock();
    const bool reclaimed = reclaim_ && reclaim_();
    lock.lock();
    if (!reclaimed && !fits())
      throw BuffersInUse(Code::kSystem,
                         "The {} planned for the context are in use. Try again, or raise --cache-ram.",
                         format_bytes(limit_));
  }
}

std::shared_ptr<Buffer> BufferPool::take(BufferKind kind, size_t bytes, Contents contents) {
  const uint64_t cost = footprint(bytes);
  make_room(kind, cost);

  std::unique_lock lock(free_list_->mutex);
  auto buffer = find_kind(free_list_->spare, kind, bytes);
  const bool fresh = buffer == free_list_->spare.end();
  if (fresh) {
    while (!free_list_->spare.empty() && free_list_->charge(FreeList::Spares::kKept, kind, cost) > limit_)
      free_list_->drop_oldest_spare();
    free_list_->add_spare(kind, backend_.allocate(kind, bytes));
    buffer = free_list_->spare.begin();
  }
  free_list_->lent.splice(free_list_->lent.end(), free_list_->spare, buffer);
  free_list_->accounts[kind].spare -= cost;
  free_list_->accounts[kind].lent += cost;
  lock.unlock();

  std::shared_ptr<Buffer> loan(buffer->buffer.get(),
                               [free_list = free_list_, buffer](Buffer*) { free_list->put_back(buffer); });
  if (!fresh && contents == Contents::kZero) loan->clear();
  return loan;
}

void BufferPool::prepare_spare(size_t bytes) {
  std::unique_lock lock(free_list_->mutex);
  if (bytes == 0 ||
      free_list_->charge(FreeList::Spares::kKept, BufferKind::kState, footprint(bytes)) > limit_)
    return;
  if (find_kind(free_list_->spare, BufferKind::kState, bytes) != free_list_->spare.end()) return;
  lock.unlock();
  std::unique_ptr<Buffer> buffer = backend_.allocate(BufferKind::kState, bytes);
  buffer->clear();  // faults it in
  lock.lock();
  free_list_->add_spare(BufferKind::kState, std::move(buffer));
}

void BufferPool::drop_spares() {
  const std::lock_guard lock(free_list_->mutex);
  while (!free_list_->spare.empty()) free_list_->drop_oldest_spare();
}

uint64_t BufferPool::used() const {
  const std::lock_guard lock(free_list_->mutex);
  uint64_t bytes = 0;
  for (const auto& entry : free_list_->accounts) bytes += entry.second.lent;
  return bytes;
}

uint64_t BufferPool::held() const {
  const std::lock_guard lock(free_list_->mutex);
  uint64_t bytes = 0;
  for (const auto& entry : free_list_->accounts) bytes += entry.second.lent + entry.second.spare;
  return bytes;
}

}  // namespace quoll
