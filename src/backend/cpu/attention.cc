#include "backend/cpu/attention.h"

#include <array>
#include <cmath>
#include <utility>

#include "backend/cpu/host_buffer.h"
#include "backend/cpu/rope.h"
#include "base/error.h"

namespace quoll {
namespace {

static_assert(kPageTokens == kKvPositions);

// Queries that share one reading of a page.
constexpr size_t kBlockQueries = 96;

// With fewer blocks than this for each thread, their pages are shared out too.
constexpr size_t kBlocksPerThread = 4;

// Parts that each thread may compute before they are merged.
constexpr size_t kPartsPerThread = 16;

// Positions of a page that one task writes: a multiple of those that share bytes.
constexpr size_t kWritePositions = 16;

KvLayout layout_of(KvType type, const AttentionShape& shape) {
  using enum KvFormat;
  const size_t dims = shape.head_dim;
  constexpr KvFormat kFormats[] = {kF16, kBF16, kF32, kQ8, kQ4};
  const KvLayout layout{kFormats[static_cast<size_t>(type)], dims, shape.indexer.has_value()};
  if (layout.is_quantised() && dims > kMaxHeadDim)
    throw Error(Code::kInvalidInput,
                "{} holds heads of at most {} dimensions, and this model's have {}. Use f16.", name_of(type),
                kMaxHeadDim, dims);
  return layout;
}

size_t kv_bytes(const ModelShape& model) {
  return model.attention_layers() * model.attention.kv_heads *
         (layout_of(model.kv_type.keys, model.attention).bytes() +
          layout_of(model.kv_type.values, model.attention).bytes());
}

}  // namespace

Attention::Attention(Cpu& cpu, const ModelShape& model)
    : cpu_(cpu),
      shape_(model.attention),
      keys_(layout_of(model.kv_type.keys, shape_)),
      values_(layout_of(model.kv_type.values, shape_)),
      group_(shape_.heads / shape_.kv_heads),
      block_rows_(shape_.indexer ? 1 : ceil_div(kBlockQueries, group_)),
      part_floats_(shape_.head_dim + kTileRows),
      projected_(model.max_rows, shape_.projected_width()),
      rope_factors_(model.max_rows, 2 * shape_.rope.frequencies.size()),
      mixed_(model.max_rows, shape_.heads * shape_.head_dim) {
  const size_t bytes_for_each_thread = cpu.pool.size() * block_rows_ * group_ * part_floats_ * sizeof(float);
  parts_ = Memory(kPartsPerThread * bytes_for_each_thread);
  totals_ = Memory(kBlocksPerThread * bytes_for_each_thread);
  if (shape_.indexer) indexer_.emplace(cpu, model, kv_bytes(model), projected_);
}

size_t Attention::page_bytes(const ModelShape& model) {
  return kv_bytes(model) + (model.attention.indexer ? Indexer::page_bytes(model) : 0);
}

uint8_t* Attention::keys_of(const Run& run, size_t page, size_t slot, size_t kv_head) const {
  return HostBuffer::data<uint8_t>(*run.pages[page]) +
         (slot * shape_.kv_heads + kv_head) * (keys_.bytes() + values_.bytes());
}

float* Attention::query_of(size_t row, size_t head) const {
  return projected_.row(row) + head * (shape_.query_rows() / shape_.heads);
}

float* Attention::slot_of(const Memory& memory, size_t index) const {
  return memory.data<float>() + index * block_rows_ * group_ * part_floats_;
}

void Attention::begin(const Batch& batch) {
  rows_ = batch.positions.size();
  cpu_.for_each_row(
      rows_, [&](size_t row) { find_turns(shape_.rope, batch.positions[row], rope_factors_.row(row)); });
  batch_ = &batch;
  blocks_.clear();
  for (const Run& run : batch.runs) {
    const size_t blocks = ceil_div(run.rows, block_rows_);
    // Later rows see more, so they go first, and the shortest tasks are left to be stolen.
    for (size_t kv_head = 0; kv_head < shape_.kv_heads; ++kv_head)
      for (size_t block = blocks; block-- > 0;)
        blocks_.push_back({&run, share(run.rows, blocks, block), kv_head});
  }
}

void Attention::prepare_query(const AttentionWeights& weights, size_t row, size_t head) const {
  const size_t dim = shape_.head_dim;
  float* query = query_of(row, head);
  if (shape_.norms_heads()) cpu_.rms_norm(query, cpu_.weights[weights.query_norm], dim, query);
  turn_head(shape_.rope, rope_factors_.row(row), query);
  cpu_.kernels.scale(query, 1 / std::sqrt(static_cast<float>(dim)), nullptr, dim, query);
  if (!keys_.is_quantised()) return;
  cpu_.kernels.hadamard(query, dim);
  if (!keys_.by_position) cpu_.kernels.round_query(query, dim);
}

void Attention::write(const AttentionWeights& weights, const Write& write) const {
  const size_t dim = shape_.head_dim;
  const Block& block = write.block;
  const bool keys = write.role == KvRole::kKeys;
  const KvLayout& layout = keys ? keys_ : values_;
  const size_t index = (block.run->past + block.rows.first) / kPageTokens;
  uint8_t* page = keys_of(*block.run, index, weights.slot, block.kv_head) + (keys ? 0 : keys_.bytes());
  for (size_t i = block.rows.first; i < block.rows.end(); ++i) {
    const size_t row = block.run->first_row + i;
    float* head =
        projected_.row(row) + shape_.query_rows() + (block.kv_head + (keys ? 0 : shape_.kv_heads)) * dim;
    if (keys && shape_.norms_heads()) cpu_.rms_norm(head, cpu_.weights[weights.key_norm], dim, head);
    if (keys) turn_head(shape_.rope, rope_factors_.row(row), head);
    if (layout.is_quantised()) cpu_.kernels.hadamard(head, dim);
    cpu_.kernels.store_kv(layout, write.role, head, page, weights.place_of(block.run->past + i));
  }
}

void Attention::list_writes(const AttentionWeights& weights) {
  writes_.clear();
  for (const Run& run : batch_->runs) {
    for (size_t first = weights.skipped - std::min(weights.skipped, run.past), count = 0; first < run.rows;
         first += count) {
      const size_t index = run.past + first;
      count = std::min({kWritePositions - weights.place_of(index) % kWritePositions,
                        kPageTokens - index % kPageTokens, run.rows - first});
      for (size_t kv_head = 0; kv_head < shape_.kv_heads; ++kv_head)
        for (const KvRole role : {KvRole::kKeys, KvRole::kValues})
          writes_.push_back({{&run, {first, count}, kv_head}, role});
    }
  }
}

// Does the listed writes, and beside that prepares the first `heads` queries of each row.
void Attention::prepare(const AttentionWeights& weights, size_t heads) {
  const size_t queries = rows_ * heads;
  const size_t tasks = std::max(writes_.size(), std::min(queries, 2 * cpu_.pool.size()));
  cpu_.pool.run(tasks, [&](size_t task, size_t /*thread*/) {
    const Range writes = share(writes_.size(), tasks, task), own = share(queries, tasks, task);
    for (size_t i = writes.first; i < writes.end(); ++i) write(weights, writes_[i]);
    for (size_t i = own.first; i < own.end(); ++i) prepare_query(weights, i / heads, i % heads);
  });
}

void Attention::attend(const Block& block, Range queries, const AttentionWeights& weights, size_t page,
                       float* parts) const {
  const uint8_t* keys = keys_of(*block.run, page, weights.slot, block.kv_head);
  const KvHead head{keys_, values_, keys, keys + keys_.bytes()};
  std::array<PageQuery, kBlockQueries> listed;
  size_t count = 0;
  for (size_t index = std::max(queries.first, block.first_seeing(page) * group_); index < queries.end();
       ++index) {
    const size_t i = block.rows.first + index / group_;
    const size_t last_seen = std::max(block.run->past + i + 1, block.run->length) - 1;
    listed[count++] = {query_of(block.run->first_row + i, block.kv_head * group_ + index % group_),
                       weights.seen_by(last_seen, page), parts + index * part_floats_};
    if (count < listed.size() && index + 1 < queries.end()) continue;
    const std::span<const PageQuery> some(listed.data(), std::exchange(count, 0));
    indexer_ ? attend_listed(block, some, weights, page) : cpu_.kernels.attend(head, some);
  }
}

void Attention::attend_listed(const Block& block, std::span<const PageQuery> queries,
                              const AttentionWeights& weights, size_t page) const {
  const Run& run = *block.run;
  const size_t first = page * kPageTokens, count = std::min(kPageTokens, block.listed - first);
  std::array<size_t, kPageTokens> tokens;
  indexer_->list(weights, run.first_row + block.rows.first, run.past + block.rows.first, {first, count},
                 tokens.data());
  const size_t key_bytes = keys_.row_bytes(), value_bytes = values_.row_bytes(), values_at = keys_.bytes();
  std::array<const uint8_t*, kPageTokens> keys, values;
  const uint8_t* head = nullptr;
  for (size_t i = 0; i < count; ++i) {
    if (i == 0 || tokens[i] / kPageTokens != tokens[i - 1] / kPageTokens)
      head = keys_of(run, tokens[i] / kPageTokens, weights.slot, block.kv_head);
    keys[i] = head + weights.place_of(tokens[i]) * key_bytes;
    values[i] = head + values_at + weights.place_of(tokens[i]) * value_bytes;
  }
  cpu_.kernels.attend_rows({keys_, values_, {keys.data(), count}, {values.data(), count}}, queries);
}

void Attention::merge(const Block& block, Range queries, size_t page, const float* parts,
                      float* totals) const {
  const size_t dim = shape_.head_dim;
  for (size_t index = std::max(queries.first, block.first_seeing(page) * group_); index < queries.end();
       ++index) {
    const float* part = parts + index * part_floats_;
    float* total = totals + index * part_floats_;
    if (page == 0) {
      std::copy_n(part, dim + 2, total);
      continue;
    }
    const float top = std::max(total[dim], part[dim]);
    const float keep = std::exp(total[dim] - top);
    const float add = std::exp(part[dim] - top);
    cpu_.kernels.blend(total, keep, part, add, dim);
    total[dim] = top;
    total[dim + 1] = total[dim + 1] * keep + part[dim + 1] * add;
  }
}

void Attention::conclude(const Block& block, Range queries, const AttentionWeights& weights,
                         const float* totals) const {
  const size_t dim = shape_.head_dim;
  const bool rounds = dim % kGroupCols == 0 && !cpu_.weights[weights.output].encoding.is_float();
  for (size_t index = queries.first; index < queries.end(); ++index) {
    const size_t row = block.run->first_row + block.rows.first + index / group_;
    const size_t head = block.kv_head * group_ + index % group_;
    const float* total = totals + index * part_floats_;
    float* out = mixed_.row(row) + head * dim;
    cpu_.kernels.scale(total, 1 / total[dim + 1], nullptr, dim, out);
    if (values_.is_quantised()) cpu_.kernels.hadamard(out, dim);
    if (shape_.gated) cpu_.kernels.multiply_by_sigmoid(out, query_of(row, head) + dim, dim, out);
    if (rounds) mixed_.quantize(cpu_.kernels, row, head * dim, dim);
  }
}

void Attention::attend_by_block(const AttentionWeights& weights) {
  cpu_.pool.run(blocks_.size(), [&](size_t task, size_t thread) {
    const Block& block = blocks_[task];
    const Range queries = queries_of(block, 1, 0);
    for (size_t page = 0; page < block.pages(); ++page) {
      attend(block, queries, weights, page, slot_of(parts_, thread));
      merge(block, queries, page, slot_of(parts_, thread), slot_of(totals_, thread));
    }
    conclude(block, queries, weights, slot_of(totals_, thread));
  });
}

// Threads that the pages leave idle take some of a page's queries.
void Attention::attend_by_page(const AttentionWeights& weights) {
  const size_t threads = cpu_.pool.size(), blocks = blocks_.size();
  size_t pages = 0;
  for (const Block& block : blocks_) pages = std::max(pages, block.pages());
  const size_t waves = ceil_div(pages, kPartsPerThread * threads / blocks);
  for (size_t index = 0; index < waves; ++index) {
    const Range wave = share(pages, waves, index);
    const size_t cuts = std::clamp<size_t>(threads / (blocks * wave.count), 1, group_);
    cpu_.pool.run(blocks * wave.count * cuts, [&](size_t task, size_t /*thread*/) {
      const size_t slot = task / cuts, page = wave.first + slot % wave.count;
      const Block& block = blocks_[slot / wave.count];
      if (page < block.pages())
        attend(block, queries_of(block, cuts, task % cuts), weights, page, slot_of(parts_, slot));
    });
    const size_t merges = ceil_div(2 * threads, blocks);  // for each block
    cpu_.pool.run(blocks * merges, [&](size_t task, size_t /*thread*/) {
      const size_t at = task / merges;
      const Block& block = blocks_[at];
      const Range queries = queries_of(block, merges, task % merges);
      for (size_t page = wave.first; page < std::min(wave.end(), block.pages()); ++page)
        merge(block, queries, page, slot_of(parts_, at * wave.count + page - wave.first),
              slot_of(totals_, at));
      if (wave.end() == pages) conclude(block, queries, weights, slot_of(totals_, at));
    });
  }
}

std::vector<Cpu::Projection> Attention::projections(const AttentionWeights& weights,
                                                    bool with_queries) const {
  const size_t keys_col = shape_.query_rows();
  std::vector<Cpu::Projection> all;
  if (with_queries) all.push_back({weights.query, 0, weights.query_bias});
  all.push_back({weights.key, keys_col, weights.key_bias});
  all.push_back({weights.value, keys_col + shape_.kv_heads * shape_.head_dim, weights.value_bias});
  if (indexer_) all.push_back({weights.indexer.key, shape_.indexer_col()});
  if (indexer_ && with_queries)
    all.push_back({weights.indexer.query, shape_.indexer_col() + shape_.indexer->head_dim});
  return all;
}

void Attention::store_projected(const AttentionWeights& weights) {
  list_writes(weights);
  prepare(weights, 0);
  if (indexer_) indexer_->store(weights, *batch_);
}

const Activations& Attention::mix_projected(const AttentionWeights& weights) {
  list_writes(weights);
  if (indexer_) indexer_->store(weights, *batch_);
  mix(weights);
  return mixed_;
}

void Attention::mix(const AttentionWeights& weights) {
  prepare(weights, shape_.heads);
  if (indexer_) {
    indexer_->choose(weights, *batch_, rope_factors_);
    for (Block& block : blocks_)
      block.listed = indexer_->seen_by(weights, block.run->past + block.rows.first);
  }
  if (blocks_.size() < kBlocksPerThread * cpu_.pool.size())
    attend_by_page(weights);
  else
    attend_by_block(weights);
}

void Attention::add_output(const AttentionWeights& weights, const Activations& sum) {
  if (shape_.head_dim % kGroupCols != 0)
    cpu_.quantize(mixed_, rows_);  // else each head has made its own copy
  cpu_.project(mixed_, rows_, {{weights.output, 0, weights.output_bias}}, sum, Sink::kAdd);
}

void Attention::store(const AttentionWeights& weights, const Activations& in) {
  cpu_.project({in, {0, rows_}, projections(weights, false), projected_});
  store_projected(weights);
}

void Attention::add_stored(const AttentionWeights& weights, const Activations& in, const Activations& sum) {
  cpu_.project(in, rows_, {{weights.query, 0, weights.query_bias}}, projected_);
  writes_.clear();
  mix(weights);
  add_output(weights, sum);
}

void Attention::add(const AttentionWeights& weights, const Activations& in, const Activations& sum) {
  cpu_.project({in, {0, rows_}, projections(weights, true), projected_});
  mix_projected(weights);
  add_output(weights, sum);
}

}  // namespace quoll
