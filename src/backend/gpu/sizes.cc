#include "backend/gpu/sizes.h"

#include <algorithm>

#include "backend/gpu/host_share.h"
#include "base/units.h"
#include "formats/gguf_types.h"

namespace quoll {
namespace {

// Views start at multiples of this many floats, which some of Vulkan's kernels require.
constexpr size_t kAlignment = 64;

// The most floats for each row that one half of a layer keeps alive at once.
uint64_t floats_per_row(const ModelShape& model) {
  const DeltaNetShape& delta = model.delta_net;
  const FeedForwardShape& ffn = model.feed_forward;
  const size_t queries = model.attention.heads * model.attention.head_dim;
  return std::max({4 * delta.channels() + 6 * delta.value_width(), 9 * queries, 2 * passing_width(model),
                   3 * ffn.width + 3 * ffn.experts +
                       ffn.experts_used * (3 * ffn.expert_width + 3 * model.hidden)}) +
         8 * model.residual_width();
}

}  // namespace

uint32_t gpu_type(KvType type) {
  constexpr uint32_t kTypes[] = {1, 30, 0, 8, 2};
  return kTypes[static_cast<size_t>(type)];
}

size_t gpu_row_bytes(KvType type, size_t values) {
  const Encoding& encoding = *find_gguf_encoding(gpu_type(type));
  return ceil_div(values, encoding.block_weights) * encoding.block_bytes;
}

GpuStateLayout::GpuStateLayout(const ModelShape& model) {
  const DeltaNetShape& shape = model.delta_net;
  const size_t hidden = model.mtp ? model.residual_width() : 0;
  history = model.delta_net_layers() == 0 ? 0 : round_up((shape.taps - 1) * shape.channels(), kAlignment);
  matrices = round_up(shape.value_width() * shape.key_dim, kAlignment);
  hidden_at = history_at(model.delta_net_layers());
  state = hidden_at + hidden;
  inputs = shape.channels() + 2 * shape.value_heads;
  replay_hidden_at = model.delta_net_layers() * inputs;
  replay_row = replay_hidden_at + hidden;
}

StateSizes gpu_state_sizes(const ModelShape& model) {
  const size_t width = model.attention.kv_heads * model.attention.head_dim;
  const size_t token = gpu_row_bytes(model.kv_type.keys, width) + gpu_row_bytes(model.kv_type.values, width);
  const GpuStateLayout layout(model);
  const size_t layers = attends_on_host(model.attention) ? 0 : model.attention_layers();
  return {layers * kPageTokens * token, layout.state * sizeof(float), layout.replay_row * sizeof(float)};
}

size_t gpu_replay_rows(const ModelShape& model, const GpuBudget& budget) {
  return std::min(model.max_rows, model.max_output_rows + budget.sequences * kReplayRows);
}

uint64_t attention_copy_bytes(size_t tokens, size_t kv_width) {
  return uint64_t{2} * tokens * kv_width * sizeof(uint16_t);
}

// For up to 32 rows, each split among 32 groups of threads; and an allowance for padding and the mask's map.
uint64_t attention_sums_bytes(size_t heads, size_t head_dim) {
  return 2 * (uint64_t{32} * 32 * heads * (head_dim + 2) * sizeof(float) + 2 * kMiB);
}

GpuScratch::GpuScratch(const ModelShape& model, const GpuBudget& budget, const Device& device) {
  const GpuStateLayout layout(model);
  const uint64_t tokens = attends_on_host(model.attention) ? 0 : budget.pages * kPageTokens;
  const uint64_t outputs = model.max_output_rows * model.vocabulary + model.max_rows * model.residual_width();
  const uint64_t streams = model.streams.count > 1 ? 2 * model.residual_width() + model.streams.count : 0;
  const uint64_t row = streams + passing_width(model) + 5 * model.hidden + 2 * model.attention.head_dim +
                       model.feed_forward.experts + 8 * model.feed_forward.experts_used + 4;
  const uint64_t mask = model.max_rows * tokens * sizeof(uint16_t);
  fixed =
      kMiB + mask +
      sizeof(float) * (model.max_rows * row + outputs + gpu_replay_rows(model, budget) * layout.replay_row +
                       budget.sequences * model.residual_width());
  graph = kMiB + sizeof(float) * (model.max_rows * floats_per_row(model) + outputs +
                                  3 * budget.sequences * layout.matrices);

  driver = graph / 4;  // products round their rows

  const AttentionShape& attention = model.attention;
  const AttentionCopy copy = device.attention_copy;
  if (copy.of_f16_too || model.kv_type != KvType::kF16)
    (copy.in_graph ? graph : driver) += attention_copy_bytes(tokens, attention.kv_heads * attention.head_dim);
  if (device.kind == DeviceKind::kMetal) graph += attention_sums_bytes(attention.heads, attention.head_dim);

  constexpr uint64_t kGraphsAndBuffers = 96 * kMiB;
  on_host = kGraphsAndBuffers + sizeof(float) * (model.max_rows * row + outputs);
}

}  // namespace quoll
