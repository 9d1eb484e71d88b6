#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cpu/cpu.h"

namespace quoll {

// The Gated DeltaNet mixer, token by token, so that its arithmetic is the same for every chunking.
//
// A key head and the value heads that read it form a unit of work and of state. The recurrent buffer
// is [layer][key head]: the last taps - 1 inputs of the unit's channels (q, k, each v), then each
// value head's matrix. The replay buffer is [row][layer] projected inputs: qkv, alpha, beta.
class DeltaNet {
 public:
  DeltaNet(Cpu& cpu, const ModelShape& model);

  static size_t recurrent_bytes(const ModelShape& model);
  static size_t replay_bytes_per_row(const ModelShape& model);

  void add(const DeltaNetWeights& weights, const Batch& batch, const Activations& in, const Activations& sum);
  void replay(const DeltaNetWeights& weights, const Buffer& replay_buffer, size_t rows, Buffer& recurrent);

 private:
  // Consecutive tokens for one unit.
  struct Pass {
    const DeltaNetWeights& weights;
    size_t key_head;
    float* state;
    size_t thread;
    Range rows;  // of projected_ and mixed_
  };

  // The channels of one head: where they are in a projected row, and in a row of the unit's history.
  struct Channels {
    size_t in_row, in_history, count;
  };

  float* state_of(Buffer& recurrent, size_t slot, size_t key_head) const;
  float* replay_row(const Buffer& replay_buffer, size_t slot, size_t row) const;
  void convolve(const Pass& pass, Channels channels, const Activations& out) const;
  void advance_chunk(const Pass& pass) const;
  void advance(Pass pass) const;

  Cpu& cpu_;
  DeltaNetShape shape_;
  size_t layers_;
  size_t alpha_col_, beta_col_, gate_col_;  // in a projected row
  Activations projected_;
  Activations mixed_;
  Activations queries_, keys_, values_;  // one chunk for each thread
  Activations drafts_;                   // for each thread, a unit's state as unverified tokens change it
};

}  // namespace quoll
