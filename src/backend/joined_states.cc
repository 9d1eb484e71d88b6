#include "backend/joined_states.h"

namespace quoll {
namespace {

// One part for each side, laid end to end. A side that needs none has null.
class JoinedBuffer final : public Buffer {
 public:
  std::array<std::shared_ptr<Buffer>, 2> parts;

  size_t size() const override { return size_of(0) + size_of(1); }

  void clear() override {
    for (const auto& part : parts)
      if (part) part->clear();
  }

  void copy_from(const Buffer& other) override {
    for (const size_t side : {0, 1})
      if (parts[side]) parts[side]->copy_from(*JoinedStates::part_of(&other, side));
  }

  void read(size_t offset, std::span<uint8_t> out) const override {
    each_part(offset, out, [](const Buffer& part, size_t at, auto bytes) { part.read(at, bytes); });
  }

  void write(size_t offset, std::span<const uint8_t> in) override {
    each_part(offset, in, [](Buffer& part, size_t at, auto bytes) { part.write(at, bytes); });
  }

 private:
  size_t size_of(size_t side) const { return parts[side] ? parts[side]->size() : 0; }

  template <class Bytes, class Use>
  void each_part(size_t offset, Bytes bytes, const Use& use) const {
    const size_t edge = size_of(0);
    const size_t before = offset < edge ? std::min(bytes.size(), edge - offset) : 0;
    if (before > 0) use(*parts[0], offset, bytes.first(before));
    if (before < bytes.size()) use(*parts[1], offset + before - edge, bytes.subspan(before));
  }
};

}  // namespace

Buffer* JoinedStates::part_of(const Buffer* joined, size_t side) {
  return joined == nullptr ? nullptr : static_cast<const JoinedBuffer*>(joined)->parts[side].get();
}

Footprint JoinedStates::join(const Footprint& first, Footprint second) {
  sizes_ = {first.states, second.states};
  second.states.page_bytes += first.states.page_bytes;
  second.states.recurrent_bytes += first.states.recurrent_bytes;
  second.states.replay_bytes_per_row += first.states.replay_bytes_per_row;
  second.states.replays_in_pass &= first.states.replays_in_pass;
  for (size_t id = 0; id < second.matrix_bytes.size(); ++id)
    second.matrix_bytes[id] = std::max(second.matrix_bytes[id], first.matrix_bytes[id]);
  return second;
}

std::unique_ptr<Buffer> JoinedStates::allocate(BufferKind kind, size_t bytes,
                                               const AllocatePart& allocate_part) const {
  const auto [a, b] = sizes_;
  size_t in_first = kind == BufferKind::kPage ? a.page_bytes : a.recurrent_bytes;
  if (kind == BufferKind::kReplay)
    in_first = bytes / (a.replay_bytes_per_row + b.replay_bytes_per_row) * a.replay_bytes_per_row;
  auto buffer = std::make_unique<JoinedBuffer>();
  if (in_first > 0) buffer->parts[0] = allocate_part(0, in_first);
  if (in_first < bytes) buffer->parts[1] = allocate_part(1, bytes - in_first);
  return buffer;
}

const Batch& JoinedStates::batch_for(size_t side, const Batch& batch) {
  batches_[side] = batch;
  pages_[side].assign(batch.runs.size(), {});
  for (size_t i = 0; i < batch.runs.size(); ++i) {
    Run& run = batches_[side].runs[i];
    for (const auto& page : run.pages)
      pages_[side][i].push_back(page ? static_cast<JoinedBuffer&>(*page).parts[side] : nullptr);
    run.pages = pages_[side][i];
    run.recurrent = part_of(run.recurrent, side);
    run.replay_buffer = part_of(run.replay_buffer, side);
  }
  return batches_[side];
}

}  // namespace quoll
