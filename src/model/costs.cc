#include "model/costs.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "backend/gpu/conversion.h"
#include "base/system.h"

namespace quoll {

ModelCosts count_costs(const ModelShape& shape, const WeightMap& weights, const Footprint& held) {
  const size_t depth = weights.depth();  // also the index of the MTP head's layer
  const auto bytes_of = [&](MatrixId id) { return held.matrix_bytes[static_cast<size_t>(id)]; };
  ModelCosts costs{.weight_bytes = held.approximate_head_bytes,
                   .approximate_head_bytes = held.approximate_head_bytes,
                   .head_bytes = bytes_of(*weights.head),
                   .kv_bytes_per_token = held.states.page_bytes / kPageTokens,
                   .recurrent_bytes = held.states.recurrent_bytes,
                   .replay_bytes = kReplayRows * held.states.replay_bytes_per_row,
                   .scratch_bytes = held.scratch_bytes,
                   .layers = std::vector<LayerCosts>(depth + 1),
                   .embedding_bytes = bytes_of(weights.embedding)};
  // With an approximate LM head, the shortlist's rows come on top, and their number varies.
  costs.bytes_per_token = held.approximate_head_bytes > 0 ? held.approximate_head_bytes : costs.head_bytes;

  const auto count = [&](size_t layer, uint64_t values, uint64_t bytes) -> LayerCosts& {
    if (layer != depth) costs.parameters += values;
    costs.weight_bytes += bytes;
    return costs.layers[std::min(layer, depth)];
  };
  const auto count_product = [&](MatrixId id, size_t used = 1, size_t of = 1) {
    const StoredMatrix& matrix = weights.matrices[static_cast<size_t>(id)];
    costs.bytes_per_token += bytes_of(id) * used / of;
    costs.multiply_adds_per_token += matrix.rows * matrix.cols * used / of;
  };
  for (size_t index = 0; index < weights.matrices.size(); ++index) {
    const auto id = static_cast<MatrixId>(index);
    const WeightMap::Matrix& matrix = weights.matrices[index];
    if (matrix.layer == WeightMap::kAbsent) continue;
    LayerCosts& layer = count(matrix.layer, matrix.rows * matrix.cols, bytes_of(id));
    if (weights.is_lookup_table(id)) continue;
    const auto part = matrix.routed ? &LayerBytes::routed : &LayerBytes::dense;
    layer.held.*part += bytes_of(id);
    if (matrix.stays_on_host)
      layer.on_host += bytes_of(id);
    else
      layer.on_gpu.*part += gpu_bytes(matrix);
    if (matrix.layer >= depth) continue;
    matrix.routed ? count_product(id, shape.feed_forward.experts_used, shape.feed_forward.experts)
                  : count_product(id);
  }
  for (const WeightMap::Vector& vector : weights.vectors) {
    if (vector.layer == WeightMap::kAbsent) continue;
    const uint64_t values = vector.rows * vector.cols, bytes = values * sizeof(float);
    LayerCosts& layer = count(vector.layer, values, bytes);
    layer.held.dense += bytes;
    layer.on_gpu.dense += bytes;
    if (vector.layer != depth) costs.bytes_per_token += bytes;
  }
  for (const std::vector<StoredMatrix>& shards : weights.ngram_tables) {
    const Encoding& encoding = shards.front().encoding;
    const size_t parts = 1 + (encoding.scale_bytes > 0 ? 1 : 0) + (encoding.bias_bytes > 0 ? 1 : 0);
    costs.table_cache_bytes += shape.max_rows * shape.ngrams.heads() * parts * system_page_bytes();
    for (const StoredMatrix& shard : shards) costs.table_bytes += shard.bytes();
  }
  costs.table_cache_bytes = std::min(costs.table_cache_bytes, costs.table_bytes);
  if (weights.mtp) {  // a pass that drafts nothing still writes the head's keys and values
    const auto& attention = std::get<AttentionWeights>(weights.layers.back().mixer);
    const MtpInputWeights& input = weights.mtp->input;
    for (const MatrixId id : {input.projection, attention.key, attention.value}) count_product(id);
    if (input.hidden_projection) count_product(*input.hidden_projection);
    if (const auto& gates = weights.layers.back().mixer_input.gates)
      for (const MatrixId id : {gates->down, gates->up, attention.indexer.key}) count_product(id);
  }
  return costs;
}

AttentionCosts attention_costs(ModelShape shape, size_t depth) {
  const size_t layers = shape.attention_layers();
  const std::optional<IndexerShape> indexer = std::exchange(shape.attention.indexer, std::nullopt);
  const size_t seen = indexer ? std::min(depth, indexer->chosen * indexer->block) : depth;
  AttentionCosts costs{seen * cpu_state_sizes(shape).page_bytes / kPageTokens,
                       seen * layers * 2 * shape.attention.heads * shape.attention.head_dim};
  if (seen == depth) return costs;
  const size_t key_values = layers * (depth / indexer->block) * indexer->head_dim;
  costs.bytes += key_values * (shape.kv_type.keys == KvType::kF32 ? 4 : 2);
  costs.multiply_adds += key_values * indexer->heads;
  return costs;
}

}  // namespace quoll
