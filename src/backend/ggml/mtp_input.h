#pragma once

#include "backend/ggml/gpu.h"
#include "backend/ggml/states.h"

namespace quoll::ggml {

// The MTP head's input, and the last hidden state that a sequence keeps for it.
class MtpInput {
 public:
  MtpInput(Gpu& gpu, States& states);

  void join(const MtpInputWeights& weights, RowsId embedded, RowsId hidden, RowsId out);
  void keep(RowsId hidden);
  void replay(size_t rows);

 private:
  Tensor kept(const Graph& graph, size_t run) const;

  Gpu& gpu_;
  States& states_;
  size_t width_;
  std::vector<Tensor> given_;  // each run's hidden_before

  // For each run, the kept hidden state and then those of its rows. keep() follows join() in one graph and
  // stores from these, so that it cannot overtake the reading of what it overwrites.
  std::vector<Tensor> lines_;
};

}  // namespace quoll::ggml
