#pragma once

#include "backend/backend.h"
#include "backend/cpu/cpu.h"

namespace quoll {

// Qwen4's residual streams. A sublayer reads a gated mean of them, and each gets its own multiple of the
// result.
class Streams {
 public:
  Streams(Cpu& cpu, const ModelShape& model);

  // Also makes the 8-bit copy of `out`. Without `inject` among the gates, the shares stay as they are.
  void read(const InputWeights& weights, size_t rows, const Activations& streams, const Activations& out);
  void add(size_t rows, const Activations& update, const Activations& streams);

 private:
  void normalise(VectorId weight, Range rows, const Activations& streams);
  void activate(Range rows, bool has_shares);
  void mix(MatrixId up, Range rows, const Activations& out);

  Cpu& cpu_;
  StreamShape shape_;
  size_t hidden_;
  Activations normed_, low_, active_;  // of one chunk of the batch; `low_` is the products of down and inject
  Activations gates_;                  // a few columns of a chunk for each thread
  Activations shares_;
};

}  // namespace quoll
