#include "backend/gpu/unified.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/memory.h"

namespace quoll {
namespace {

// Calls visit(offset, piece) for each piece of `bytes` bytes. The pieces share zeroed memory that fits a
// cache.
template <class Visit>
void in_pieces(size_t bytes, const Visit& visit) {
  std::vector<uint8_t> piece(std::min(bytes, size_t{256} << 10));
  for (size_t offset = 0; offset < bytes; offset += piece.size())
    visit(offset, std::span(piece).first(std::min(piece.size(), bytes - offset)));
}

}  // namespace

// Its place may change at any time, so each access holds the mutex.
class UnifiedSlots::Stored final : public VersionedBuffer {
 public:
  Stored(UnifiedSlots& owner, size_t bytes) : slots(&owner), bytes_(bytes), mutex_(owner.mutex_) {}
  Stored(const Stored&) = delete;
  Stored& operator=(const Stored&) = delete;

  ~Stored() override {
    const std::lock_guard lock(*mutex_);
    leave();
  }

  size_t size() const override { return bytes_; }

  void clear() override {
    const std::lock_guard lock(*mutex_);
    set_version(new_version());
    in_pieces(bytes_, [&](size_t offset, auto zeros) { put(offset, zeros); });
  }

  void copy_from(const Buffer& buffer) override {
    const std::lock_guard lock(*mutex_);
    const auto& other = static_cast<const Stored&>(buffer);
    set_version(other.version);
    in_pieces(bytes_, [&](size_t offset, auto piece) {
      other.get(offset, piece);
      put(offset, piece);
    });
  }

  void read(size_t offset, std::span<uint8_t> out) const override {
    const std::lock_guard lock(*mutex_);
    get(offset, out);
  }

  void write(size_t offset, std::span<const uint8_t> in) override {
    const std::lock_guard lock(*mutex_);
    set_version(new_version());
    put(offset, in);
  }

  // The others need the mutex held.
  void get(size_t offset, std::span<uint8_t> out) const {
    if (slot)
      slots->transfers_.download(*slot, offset, out);
    else
      std::memcpy(out.data(), memory.data() + offset, out.size());
  }

  void put(size_t offset, std::span<const uint8_t> in) const {
    if (slot)
      slots->transfers_.upload(*slot, offset, in);
    else
      std::memcpy(memory.data() + offset, in.data(), in.size());
  }

  void set_version(Version changed) {
    version = changed;
    if (slot) slots->slots_[*slot].version = changed;
  }

  // Enters its place in the tables, and takes it out.
  void settle() {
    if (!slot) return void(slots->outside_.insert(this));
    slots->slots_[*slot].owner = this;
    set_version(version);
  }

  void leave() {
    if (slots == nullptr) return;
    if (!slot) return void(slots->outside_.erase(this));
    slots->slots_[*slot].owner = nullptr;
    slots->slots_[*slot].version = 0;
  }

  UnifiedSlots* slots;  // null once they are gone
  std::optional<size_t> slot;
  Memory memory;  // without a slot

 private:
  size_t bytes_;
  std::shared_ptr<std::mutex> mutex_;
};

// If the device has failed, there is nothing left to save.
UnifiedSlots::~UnifiedSlots() {
  const std::lock_guard lock(*mutex_);
  for (Stored* buffer : outside_) buffer->slots = nullptr;
  for (const Slot& slot : slots_) {
    auto* buffer = static_cast<Stored*>(slot.owner);
    if (buffer == nullptr) continue;
    try {
      buffer->memory = Memory(buffer->size());
      buffer->get(0, {buffer->memory.data(), buffer->size()});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
    buffer->slot.reset();
    buffer->slots = nullptr;
  }
}

size_t UnifiedSlots::free_slot() const {
  return static_cast<size_t>(std::ranges::find(slots_, nullptr, &Slot::owner) - slots_.begin());
}

std::unique_ptr<Buffer> UnifiedSlots::allocate(size_t bytes) {
  auto buffer = std::make_unique<Stored>(*this, bytes);
  {
    const std::lock_guard lock(*mutex_);
    if (const size_t slot = free_slot(); slot < slots_.size())
      buffer->slot = slot;
    else
      buffer->memory = Memory(bytes, Memory::Pages::kHuge);
    buffer->settle();
  }
  if (buffer->slot) buffer->clear();
  return buffer;
}

void UnifiedSlots::compact() {
  const std::lock_guard lock(*mutex_);
  while (!outside_.empty() && free_slot() < slots_.size()) move_in(**outside_.begin(), free_slot());
}

void UnifiedSlots::move_in(Stored& buffer, size_t slot) {
  in_pieces(buffer.size(), [&](size_t offset, auto piece) {
    buffer.get(offset, piece);
    transfers_.upload(slot, offset, piece);
  });
  buffer.leave();
  buffer.slot = slot;
  buffer.memory = Memory();
  buffer.settle();
}

void UnifiedSlots::fill(size_t slot, Buffer& buffer) {
  auto& wanted = static_cast<Stored&>(buffer);
  auto* other = static_cast<Stored*>(slots_[slot].owner);
  if (other == &wanted) return;
  if (other == nullptr) return move_in(wanted, slot);
  if (other->version != wanted.version) {
    std::vector<uint8_t> displaced;
    in_pieces(wanted.size(), [&](size_t offset, auto piece) {
      displaced.resize(piece.size());
      other->get(offset, displaced);
      wanted.get(offset, piece);
      other->put(offset, piece);
      wanted.put(offset, displaced);
    });
  }
  wanted.leave();
  std::swap(wanted.slot, other->slot);
  std::swap(wanted.memory, other->memory);
  wanted.settle();
  other->settle();
}

void UnifiedSlots::will_write(size_t /*slot*/, Buffer& buffer) {
  const std::lock_guard lock(*mutex_);
  static_cast<Stored&>(buffer).set_version(new_version());
}

}  // namespace quoll
