// ggml attends to consecutive keys only, and Qwen4's n-gram table stays in a file. So a GPU leaves sparse
// attention, all but its projections, and the n-gram layers to the CPU.
#pragma once

#include <algorithm>

#include "backend/backend.h"

namespace quoll {

inline bool attends_on_host(const AttentionShape& attention) { return attention.indexer.has_value(); }

// Of the states that the CPU then keeps. It has no layers if it keeps none.
inline ModelShape host_share(ModelShape shape) {
  if (!attends_on_host(shape.attention)) return {};
  shape.recurrent.assign(shape.attention_layers(), false);
  shape.feed_forward = {};
  shape.mtp = false;
  return shape;
}

// The most floats of a row that go to the CPU or come back at once.
inline size_t passing_width(const ModelShape& shape) {
  if (!attends_on_host(shape.attention)) return 0;
  return std::max(shape.attention.projected_width(), shape.residual_width());
}

}  // namespace quoll
