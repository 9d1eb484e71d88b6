#pragma once

#include <optional>
#include <vector>

#include "backend/ggml/gpu.h"

namespace quoll::ggml {

// ggml attends to consecutive keys. So each layer has one long tensor of keys and one of values, in which
// every sequence of a batch gets a window for its pages.
class Attention {
 public:
  explicit Attention(Gpu& gpu);

  Slots& pages() const { return *pages_; }

  // Brings the batch's pages to the device, and adds their places to `shape`.
  void begin(Runner::Key& shape);

  void store(const AttentionWeights& weights, RowsId in);
  void add(const AttentionWeights& weights, RowsId in, RowsId sum);

 private:
  struct Window {
    size_t first_token, tokens;
    size_t first_in_mask;
  };

  std::vector<Gpu::Extent> extents_of(size_t slot) const;
  void set_rope_factors() const;
  void set_mask(size_t skipped);
  Tensor rotate(const Graph& graph, Tensor heads) const;
  Tensor spread(const Graph& graph, KvType type, Tensor heads) const;
  void build_store(const Graph& graph, const AttentionWeights& weights, Tensor in) const;
  Tensor attend(const Graph& graph, size_t layer, Tensor queries, size_t run) const;

  Gpu& gpu_;
  const AttentionShape& shape_;
  std::vector<Tensor> keys_, values_;  // for each layer: [kv_heads * head_dim, tokens]
  Tensor rope_factors_, places_, mask_;
  VectorId hadamard_{};
  std::unique_ptr<Slots> pages_;
  std::vector<Window> windows_;  // for each run
  std::optional<size_t> mask_skips_;
};

}  // namespace quoll::ggml
