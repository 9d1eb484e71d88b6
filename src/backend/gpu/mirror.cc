#include "backend/gpu/mirror.h"

#include <cstring>
#include <utility>

namespace quoll {
namespace {

const MirroredBuffer& mirrored(const Buffer& buffer) { return static_cast<const MirroredBuffer&>(buffer); }

}  // namespace

MirroredBuffer::MirroredBuffer(size_t bytes, std::shared_ptr<std::mutex> mutex)
    : memory_(bytes, Memory::Pages::kHuge), mutex_(std::move(mutex)) {}

MirroredBuffer::~MirroredBuffer() {
  const std::lock_guard lock(*mutex_);
  disown();
}

void MirroredBuffer::disown() const {
  if (newer_in_ != nullptr) std::exchange(newer_in_, nullptr)->slots_[slot_].owner = nullptr;
}

void MirroredBuffer::bring_home() const {
  if (newer_in_ != nullptr) newer_in_->transfers_.download(slot_, 0, {data(), size()});
  disown();
}

void MirroredBuffer::clear() {
  const std::lock_guard lock(*mutex_);
  disown();
  version = new_version();
  std::memset(memory_.data(), 0, size());
}

void MirroredBuffer::copy_from(const Buffer& other) {
  const std::lock_guard lock(*mutex_);
  disown();
  mirrored(other).bring_home();
  version = mirrored(other).version;
  std::memcpy(memory_.data(), mirrored(other).memory_.data(), size());
}

void MirroredBuffer::read(size_t offset, std::span<uint8_t> out) const {
  {
    const std::lock_guard lock(*mutex_);
    bring_home();
  }
  std::memcpy(out.data(), memory_.data() + offset, out.size());
}

void MirroredBuffer::write(size_t offset, std::span<const uint8_t> in) {
  {
    const std::lock_guard lock(*mutex_);
    bring_home();
    version = new_version();
  }
  std::memcpy(memory_.data() + offset, in.data(), in.size());
}

// If the device has failed, there is nothing left to save.
Mirror::~Mirror() {
  const std::lock_guard lock(*mutex_);
  for (const Slot& slot : slots_) {
    try {
      if (slot.owner != nullptr) mirrored(*slot.owner).bring_home();
    } catch (const std::exception&) {
      mirrored(*slot.owner).disown();
    }
  }
}

std::unique_ptr<Buffer> Mirror::allocate(size_t bytes) {
  return std::make_unique<MirroredBuffer>(bytes, mutex_);
}

void Mirror::fill(size_t index, Buffer& buffer) {
  Slot& slot = slots_[index];
  const MirroredBuffer& wanted = mirrored(buffer);
  if (slot.version == wanted.version) return;
  if (slot.owner != nullptr) mirrored(*slot.owner).bring_home();
  wanted.bring_home();
  slot.version = 0;
  transfers_.upload(index, 0, {wanted.data(), wanted.size()});
  slot.version = wanted.version;
}

void Mirror::will_write(size_t slot, Buffer& buffer) {
  const std::lock_guard lock(*mutex_);
  auto& written = static_cast<MirroredBuffer&>(buffer);
  slots_[slot].version = written.version = new_version();
  slots_[slot].owner = &written;
  written.newer_in_ = this;
  written.slot_ = slot;
}

}  // namespace quoll
