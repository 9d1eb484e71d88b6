#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/cpu/attention.h"
#include "backend/cpu/ngrams.h"
#include "backend/ggml/gpu.h"

namespace quoll::ggml {

// The operations that gpu/host_share.h leaves to the CPU. Each runs the pass up to there, and takes rows to
// RAM and back.
class SplitMixers {
 public:
  SplitMixers(Gpu& gpu, const CpuOptions& cpu);

  Footprint load(const WeightMap& weights);
  std::string arithmetic() const { return " with cpu " + std::string(arithmetic_name(cpu_.kernels)); }

  // Buffers and batches are the CPU's parts.
  void begin(const Batch& batch);
  void add_attention(const AttentionWeights& weights, RowsId in, RowsId sum);
  void store_keys(const AttentionWeights& weights, RowsId in);
  void expect_ngrams(const NgramWeights& weights) { ngrams_->expect(weights, *batch_); }
  void add_ngrams(const NgramWeights& weights, RowsId streams);
  void replay(std::span<const Layer> layers, const Buffer& replay_buffer, size_t rows,
              Buffer& recurrent) const;

 private:
  void project(const AttentionWeights& weights, RowsId in, bool with_queries);
  void fetch(size_t first_col, size_t cols, const Activations& to);
  void send(const Activations& from);
  Tensor passing(const Graph& graph, size_t cols) const { return graph.first(passing_, {cols, gpu_.rows()}); }

  Gpu& gpu_;
  const ModelShape shape_;
  Cpu cpu_;
  std::optional<quoll::Attention> attention_;
  std::optional<Ngrams> ngrams_;
  std::optional<Activations> streams_;
  const Batch* batch_ = nullptr;
  Tensor passing_;  // rows on their way, laid end to end
  std::vector<float> rows_;
};

}  // namespace quoll::ggml
