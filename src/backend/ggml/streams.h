// Qwen4's residual streams, which lie end to end in a row.
#pragma once

#include "backend/ggml/gpu.h"

namespace quoll::ggml {

// Each stream's share of a sublayer's result, [streams, rows]. It may have to outlast a graph, as other rows
// do.
constexpr RowsId kShares{static_cast<uint32_t>(RowsId::kJoined) + 1};

// From [hidden, rows] to the same in each stream, [hidden, streams, rows].
Tensor in_each_stream(const Graph& graph, const Gpu& gpu, Tensor rows);

// Gives [hidden, streams, rows].
Tensor norm_streams(const Graph& graph, const Gpu& gpu, Tensor streams, VectorId weights);

void read_streams(Graph& graph, const Gpu& gpu, const InputWeights& weights, RowsId streams, RowsId out);
void add_to_streams(Graph& graph, const Gpu& gpu, RowsId update, RowsId streams);

}  // namespace quoll::ggml
