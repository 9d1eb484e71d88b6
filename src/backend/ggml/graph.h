#pragma once

#include <map>
#include <set>

#include "backend/backend.h"
#include "backend/ggml/tensors.h"

namespace quoll::ggml {

// A graph that is being built. All that it reads and writes lies in lasting tensors, so it can run again.
class Graph {
 public:
  // `homes` keep the rows of each RowsId between graphs.
  Graph(ggml_context* context, ggml_cgraph* nodes, std::span<const Tensor> homes, size_t rows)
      : context_(context), nodes_(nodes), homes_(homes), rows_(rows) {}

  operator ggml_context*() const { return context_; }  // NOLINT(*-explicit-*): each of ggml's calls takes it

  // A device may reorder the nodes, within what graph_rules.h allows.
  void emit(Tensor node) const { ggml_build_forward_expand(nodes_, node); }

  // The result stands for `to` after the store.
  Tensor store(Tensor from, Tensor to) const {
    Tensor stored = ggml_cpy(context_, from, to);
    emit(stored);
    return stored;
  }

  Tensor get(RowsId id) const;  // [hidden, rows]
  void set(RowsId id, Tensor value);
  void clear(RowsId id);  // after kNormed is set
  void add_to(RowsId id, Tensor part) {
    set(id, cleared_.contains(id) ? part : ggml_add(context_, get(id), part));
  }
  void send_home() const;  // for a later graph of the same pass

  // `strides` are in bytes, for each dimension but the first. Without them the view is contiguous.
  Tensor view(Tensor of, size_t offset_bytes, Shape shape, Shape strides = {}) const;
  Tensor reshape(Tensor of, Shape shape) const;
  Tensor columns(Tensor of, size_t first, size_t count) const;  // of a matrix; not contiguous
  Tensor first(Tensor of, Shape shape) const { return view(of, 0, shape); }

  // Part of the last of `dimensions`, contiguous and aligned.
  Tensor slice(Tensor of, size_t dimensions, size_t first, size_t count) const;
  Tensor join(Tensor before_or_null, Tensor after, int dimension) const;

  // Of queries, keys, values, the logarithm of the decay, and beta. Gives the outputs and then the new state.
  Tensor delta_rule(const std::array<Tensor, 5>& terms, Tensor state) const;

  // Each is [head_dim, positions, heads]. Gives [head_dim, heads, queries].
  Tensor attend(Tensor queries, Tensor keys, Tensor values, Tensor mask_or_null) const;

  Tensor norm(Tensor of, Tensor weights, float epsilon) const {
    return ggml_mul(context_, ggml_rms_norm(context_, of, epsilon), weights);
  }

 private:
  ggml_context* context_;
  ggml_cgraph* nodes_;
  std::span<const Tensor> homes_;
  size_t rows_;
  std::map<RowsId, Tensor> changed_;
  std::set<RowsId> cleared_;
};

}  // namespace quoll::ggml
