#pragma once

#include <map>
#include <vector>

#include "backend/cpu/host_experts.h"
#include "backend/ggml/gpu.h"
#include "backend/gpu/expert_slots.h"

namespace quoll::ggml {

// Routed experts that the CPU holds, with a few of each layer cached on the GPU. The GPU computes those and
// the shared expert while the CPU computes the rest.
class SplitExperts {
 public:
  SplitExperts(Gpu& gpu, const CpuOptions& cpu);

  // Loading. `routed` is what add() will be given for this layer.
  void add_layer(std::span<const MlpWeights> routed, std::span<const StoredMlp> experts);
  void finish_loading() { host_.finish_loading(); }

  void add(std::span<const MlpWeights> routed, const RouterWeights& router, const MlpWeights& shared,
           RowsId in, RowsId sum);

  ExpertTraffic traffic() const { return {host_.traffic(), traffic_}; }

 private:
  struct Layer {
    std::vector<StoredMlp> sources;
    std::vector<MlpWeights> on_host;
    Stack stack;
    ExpertSlots slots;
  };

  void choose(const RouterWeights& router, RowsId in);
  void send(Layer& layer, size_t expert);
  void run_cached(const Layer& layer, RowsId in, RowsId sum);
  size_t record_cached(const Layer& layer, RowsId in, RowsId sum);

  Gpu& gpu_;
  const FeedForwardShape& shape_;
  HostExperts host_;
  std::map<MatrixId, Layer> layers_;  // by their first matrices

  // A use is a row's pass through one cached expert.
  Tensor in_, scores_, host_sum_;
  Tensor use_rows_, use_slots_;
  Tensor choice_uses_, choice_weights_;  // [experts_used, rows]; the weight is 0 where the GPU has no part

  std::vector<float> rows_, host_scores_;
  std::vector<Choice> choices_;  // those that are done name the number of experts
  CacheTraffic traffic_;
};

}  // namespace quoll::ggml
