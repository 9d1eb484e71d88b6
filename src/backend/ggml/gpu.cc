#include "backend/ggml/gpu.h"

#include "backend/gpu/mirror.h"
#include "backend/gpu/unified.h"

namespace quoll::ggml {

std::unique_ptr<Slots> Gpu::make_slots(
    size_t count, const std::function<std::vector<Extent>(size_t slot)>& extents_of) const {
  const auto through = [&](auto move) {
    return [=](size_t slot, size_t offset, auto bytes) {
      for (const Extent& extent : extents_of(slot)) {
        const size_t skipped = std::min(offset, extent.bytes);
        const size_t moved = std::min(bytes.size(), extent.bytes - skipped);
        move(extent.tensor, bytes.first(moved), extent.offset + skipped);
        bytes = bytes.subspan(moved);
        offset -= skipped;
      }
    };
  };
  Transfers transfers = {through(upload<const uint8_t>), through(download<uint8_t>)};
  if (is_in_ram) return std::make_unique<UnifiedSlots>(count, std::move(transfers), mutex);
  return std::make_unique<Mirror>(count, std::move(transfers), mutex);
}

}  // namespace quoll::ggml
