#include "backend/gpu/sizes.h"

#include <algorithm>

#include "base/units.h"
#include "formats/gguf_types.h"

namespace quoll {
namespace {

// Views start at multiples of this many floats, which some of Vulkan's kernels require.
constexpr size_t kAlignment = 64;

// The most floats for each row that one half of a layer keeps alive at once.
uint64_t floats_per_row(const Plan& plan) {
  const DeltaNetShape& delta = plan.delta_net;
  const FeedForwardShape& ffn = plan.feed_forward;
  const size_t queries = plan.attention.heads * plan.attention.head_dim;
  return std::max({4 * delta.channels() + 6 * delta.value_width(), 9 * queries,
                   3 * ffn.width + 3 * ffn.experts +
                       ffn.experts_used * (3 * ffn.expert_width + 3 * plan.hidden)}) +
         8 * plan.hidden;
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

GpuStateLayout::GpuStateLayout(const Plan& plan) {
  const DeltaNetShape& shape = plan.delta_net;
  const size_t hidden = plan.mtp ? plan.hidden : 0;
  history = plan.delta_net_layers() == 0 ? 0 : round_up((shape.taps - 1) * shape.channels(), kAlignment);
  matrices = round_up(shape.value_width() * shape.key_dim, kAlignment);
  hidden_at = history_at(plan.delta_net_layers());
  state = hidden_at + hidden;
  inputs = shape.channels() + 2 * shape.value_heads;
  journal_hidden_at = plan.delta_net_layers() * inputs;
  journal_row = journal_hidden_at + hidden;
}

StateSizes gpu_state_sizes(const Plan& plan) {
  const size_t width = plan.attention.kv_heads * plan.attention.head_dim;
  const size_t token = gpu_row_bytes(plan.kv_type.keys, width) + gpu_row_bytes(plan.kv_type.values, width);
  const GpuStateLayout layout(plan);
  return {plan.attention_layers() * kPageTokens * token, layout.state * sizeof(float),
          layout.journal_row * sizeof(float)};
}

GpuScratch::GpuScratch(const Plan& plan, const GpuRoom& room) {
  const GpuStateLayout layout(plan);
  const uint64_t tokens = room.pages * kPageTokens;
  const uint64_t outputs = plan.max_output_rows * plan.vocabulary + plan.max_rows * plan.hidden;
  const uint64_t row = 5 * plan.hidden + 2 * plan.attention.head_dim + plan.feed_forward.experts +
                       8 * plan.feed_forward.experts_used + 4;
  const uint64_t mask = plan.max_rows * tokens * sizeof(uint16_t);
  fixed = kMiB + mask +
          sizeof(float) * (plan.max_rows * row + outputs + plan.max_output_rows * layout.journal_row +
                           room.sequences * plan.hidden);
  graph = kMiB + sizeof(float) *
                     (plan.max_rows * floats_per_row(plan) + outputs + 3 * room.sequences * layout.matrices);

  // Attention over many rows first turns one layer's keys and values into f16, and products round their rows.
  const bool converts = plan.kv_type.keys != KvType::kF16 || plan.kv_type.values != KvType::kF16;
  driver = graph / 4 +
           (converts ? 2 * tokens * plan.attention.kv_heads * plan.attention.head_dim * sizeof(uint16_t) : 0);

  constexpr uint64_t kGraphsAndBuffers = 96 * kMiB;
  on_host = kGraphsAndBuffers + sizeof(float) * (plan.max_rows * row + outputs);
}

}  // namespace quoll
