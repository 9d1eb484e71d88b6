#pragma once

#include "backend/ggml/gpu.h"
#include "backend/ggml/states.h"

namespace quoll::ggml {

class DeltaNet {
 public:
  DeltaNet(Gpu& gpu, States& states);

  void add(const DeltaNetWeights& weights, RowsId in, RowsId sum);
  void replay(const DeltaNetWeights& weights, size_t rows);

 private:
  // Of one run's rows: the inputs of the convolution, alpha and beta.
  using Inputs = std::array<Tensor, 3>;

  // Queries, keys, values, the logarithm of the decay, and beta: [any, heads, rows].
  using Terms = std::array<Tensor, 5>;

  Inputs in_replay_buffer(const Graph& graph, const DeltaNetWeights& weights, size_t run, size_t rows) const;
  Terms prepare(const Graph& graph, const DeltaNetWeights& weights, const Inputs& inputs, size_t run,
                size_t settled) const;
  Tensor apply_rule(const Graph& graph, const Terms& terms, size_t first, size_t count, Tensor& state) const;
  Tensor advance(const Graph& graph, const DeltaNetWeights& weights, const Inputs& inputs, size_t run,
                 size_t settled) const;

  Gpu& gpu_;
  States& states_;
  const DeltaNetShape& shape_;
};

}  // namespace quoll::ggml
