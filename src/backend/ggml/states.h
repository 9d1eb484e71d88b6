#pragma once

#include <vector>

#include "backend/ggml/gpu.h"

namespace quoll::ggml {

// The sequences' `recurrent` buffers and replay buffers on the device. GpuStateLayout says what lies where.
class States {
 public:
  explicit States(Gpu& gpu);

  const GpuStateLayout layout;

  Slots& slots() const { return *slots_; }

  // Brings the batch's states to the device, and adds their places to `shape`.
  void begin(Runner::Key& shape);
  void will_write();

  // In place of both, for replaying a replay buffer as run 0. Only the first call before finish() does
  // anything.
  void begin_replay(const Buffer& replay_buffer, size_t rows, Buffer& recurrent);

  // Once the device is idle: takes the replay buffers back to RAM.
  void finish();

  // Views that start at the float `first`: of a run's state, and of each of its rows in the replay buffer.
  Tensor state(const Graph& graph, size_t run, size_t first, Shape shape) const;
  Tensor replay_buffer(const Graph& graph, size_t run, size_t first, size_t floats, size_t rows) const;

 private:
  struct Place {
    Buffer* state;
    size_t slot;
    Buffer* replay_buffer = nullptr;
    size_t first_replay_row = 0, unverified = 0;
  };

  Gpu& gpu_;
  std::vector<Tensor> tensors_;  // for each slot
  Tensor replay_buffer_;
  std::unique_ptr<Slots> slots_;
  std::vector<Place> places_;  // for each run
  bool is_written_ = false;
};

}  // namespace quoll::ggml
