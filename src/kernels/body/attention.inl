// Attention to one page of one head.

// Turns the first `visible` scores into exp(score - max) and the rest, up to `padded`, into zeros.
// A zero weight leaves a sum exactly as it is, so a query is unaffected by what its neighbours see.
inline void weigh_scores(float* scores, size_t visible, size_t padded, float* max_and_sum) {
  std::fill(scores + visible, scores + padded, scores[0]);
  F32 highest = load(scores);
  for (size_t i = kLanes; i < visible; i += kLanes) highest = max(highest, load(scores + i));
  const float top = max_lane(highest);
  for (size_t i = 0; i < visible; i += kLanes) store(scores + i, exponential(load(scores + i) - splat(top)));
  std::fill(scores + visible, scores + padded, 0.0F);
  F32 sum = splat(0.0F);
  for (size_t i = 0; i < visible; i += kLanes) sum = sum + load(scores + i);
  max_and_sum[0] = top;
  max_and_sum[1] = sum_lanes(sum);
}

void attend(const KvHead& head, std::span<const PageQuery> queries) {
  [[maybe_unused]] const FlushSubnormals flush;
  const size_t item_bytes = head.type == Family::kF32 ? 4 : 2;
  alignas(kVectorBytes) float table[kFloatBlock][kMaxKvPositions];
  for (size_t first = 0, count = 0; first < queries.size(); first += count) {
    count = next_block(queries.size() - first, kFloatBlock);
    const float* rows[kFloatBlock];
    float* scores[kFloatBlock];
    float* out[kFloatBlock];
    size_t visible = 0;
    for (size_t r = 0; r < count; ++r) {
      rows[r] = queries[first + r].query;
      scores[r] = table[r];
      out[r] = queries[first + r].out;
      visible = std::max(visible, queries[first + r].visible);
    }
    const FloatKernel kernel = float_kernel(head.type, count);
    for (size_t position = 0; position < visible; position += kLanes)
      kernel(head.keys + position * head.head_dim * item_bytes, head.head_dim, rows, scores, position);
    for (size_t r = 0; r < count; ++r)
      weigh_scores(scores[r], queries[first + r].visible, round_up(visible, kLanes), out[r] + head.head_dim);
    for (size_t dim = 0; dim < head.head_dim; dim += kLanes)
      kernel(head.values + dim * head.positions * item_bytes, visible, scores, out, dim);
  }
}
