#include "backend/gpu/slots.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <stdexcept>

namespace quoll {
namespace {

Version version_of(const Buffer& buffer) { return static_cast<const VersionedBuffer&>(buffer).version; }

}  // namespace

Version new_version() {
  static std::atomic<Version> last = 0;
  return ++last;
}

void Slots::use(size_t slot, Buffer& buffer) {
  slots_[slot].last_used = ++clock_;
  fill(slot, buffer);
}

size_t Slots::matching(const List& list, size_t first) const {
  size_t count = 0;
  while (count < list.size() && slots_[first + count].version == version_of(*list[count])) ++count;
  return count;
}

bool Slots::keep_in_place(const List& list, std::span<const Span> taken, Span& span) const {
  size_t most = 0;
  for (size_t first = 0; first + list.size() <= slots_.size(); ++first) {
    const size_t count = matching(list, first);
    const size_t end = first + list.size();
    if (count <= most ||
        std::ranges::any_of(taken, [&](Span other) { return other.first < end && first < other.end; }))
      continue;
    most = count;
    span = {first, end};
  }
  return most > 0;
}

// In the widest gap, whose spare slots it shares with the list before.
bool Slots::find_gap(size_t length, std::vector<Span> taken, Span& span) const {
  std::erase_if(taken, [](Span other) { return other.end == 0; });
  std::ranges::sort(taken, {}, &Span::first);
  taken.push_back({slots_.size()});
  Span widest;
  size_t start = 0;
  for (const Span other : taken) {
    if (other.first - start > widest.end - widest.first) widest = {start, other.first};
    start = other.end;
  }
  if (widest.end - widest.first < length) return false;
  const size_t first = widest.first == 0 ? 0 : (widest.first + widest.end - length) / 2;
  span = {first, first + length};
  return true;
}

std::vector<size_t> Slots::place_lists(std::span<const List> lists) {
  const std::lock_guard lock(*mutex_);
  size_t total = 0;
  for (const List& list : lists) total += list.size();
  if (total > slots_.size()) throw std::logic_error("a batch has more pages than the GPU was planned for");

  std::vector<size_t> order(lists.size());  // where two collide, the shorter moves
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t i) { return lists[i].size(); });
  std::vector<Span> spans(lists.size());
  std::vector<size_t> moving;
  for (const size_t i : order)
    if (Span span; keep_in_place(lists[i], spans, span))
      spans[i] = span;
    else
      moving.push_back(i);
  if (!std::ranges::all_of(moving, [&](size_t i) { return find_gap(lists[i].size(), spans, spans[i]); })) {
    size_t next = 0;
    for (const size_t i : order) {
      spans[i].first = next;
      next += lists[i].size() + (slots_.size() - total) / lists.size();
    }
  }

  std::vector<size_t> firsts;
  for (size_t i = 0; i < lists.size(); ++i) {
    firsts.push_back(spans[i].first);
    for (size_t at = 0; at < lists[i].size(); ++at) use(spans[i].first + at, *lists[i][at]);
  }
  return firsts;
}

std::vector<size_t> Slots::place_each(std::span<Buffer* const> buffers) {
  const std::lock_guard lock(*mutex_);
  if (buffers.size() > slots_.size())
    throw std::logic_error("a batch has more sequences than the GPU was planned for");
  const uint64_t start = clock_;
  std::vector<size_t> places(buffers.size(), slots_.size());
  for (const bool evicts : {false, true}) {
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (places[i] < slots_.size()) continue;
      const auto is_there = [&](const Slot& slot) {
        return slot.last_used <= start && slot.version == version_of(*buffers[i]);
      };
      const auto slot = evicts ? std::ranges::min_element(slots_, {}, &Slot::last_used)
                               : std::ranges::find_if(slots_, is_there);
      places[i] = static_cast<size_t>(slot - slots_.begin());
      if (slot != slots_.end()) use(places[i], *buffers[i]);
    }
  }
  return places;
}

}  // namespace quoll
