#include "backend/cpu/indexer.h"

#include <array>
#include <bit>
#include <functional>
#include <utility>

#include "backend/cpu/host_buffer.h"
#include "backend/cpu/rope.h"
#include "base/bytes.h"

namespace quoll {
namespace {

constexpr size_t kGroupRows = 6;

// Fewer are not worth a task.
constexpr size_t kLeastCutPages = 8;

// A block and its score, which is never negative, in a number that is larger for the better of any two.
uint64_t candidate(float score, size_t block) {
  return uint64_t{std::bit_cast<uint32_t>(score)} << 32 | ~static_cast<uint32_t>(block);
}
size_t block_of(uint64_t candidate) { return ~static_cast<uint32_t>(candidate); }

// Keeps the best of any number of candidates, in their order, in a fixed room. 0 stands for none.
class BestBlocks {
 public:
  BestBlocks() = default;
  BestBlocks(size_t wanted, std::span<uint64_t> room, uint64_t* spare)
      : wanted_(wanted), room_(room), spare_(spare) {}

  void add(const float* scores, Range blocks) {
    if (count_ + blocks.count > room_.size()) prune();
    size_t count = count_;
    for (size_t i = 0; i < blocks.count; ++i)
      count = keep(count, candidate(scores[i], blocks.first + i), floor_);
    count_ = count;
  }

  void add(std::span<const uint64_t> candidates) {
    if (count_ + candidates.size() > room_.size()) prune();
    for (const uint64_t one : candidates) count_ = keep(count_, one, floor_);
  }

  void finish(uint64_t* out) {
    prune();
    std::fill(std::copy_n(room_.begin(), count_, out), out + wanted_, 0);
  }

 private:
  // Without a branch, which could not be predicted.
  size_t keep(size_t count, uint64_t one, uint64_t floor) const {
    room_[count] = one;
    return count + (one >= floor ? 1 : 0);
  }

  // Counting the scores' leading bits leaves only a few that have to be compared.
  uint64_t last_wanted() const {
    constexpr size_t kShift = 51;
    std::array<uint32_t, size_t{1} << (63 - kShift)> counts{};
    const std::span<const uint64_t> held = room_.first(count_);
    for (const uint64_t one : held) ++counts[one >> kShift];
    size_t edge = counts.size() - 1, rank = wanted_ - 1;
    while (counts[edge] <= rank) rank -= counts[edge--];
    uint64_t* end =
        std::ranges::copy_if(held, spare_, [=](uint64_t one) { return one >> kShift == edge; }).out;
    std::nth_element(spare_, spare_ + rank, end, std::greater<>());
    return spare_[rank];
  }

  void prune() {
    if (count_ <= wanted_) return;
    const uint64_t floor = floor_ = last_wanted();
    size_t count = 0;
    for (const uint64_t one : room_.first(count_)) count = keep(count, one, floor);
    count_ = count;
  }

  size_t wanted_ = 0, count_ = 0;
  std::span<uint64_t> room_;
  uint64_t* spare_ = nullptr;
  uint64_t floor_ = 1;
};

KvLayout index_layout(const ModelShape& model, bool by_position) {
  return {model.kv_type.keys == KvType::kF32 ? KvFormat::kF32 : KvFormat::kF16,
          model.attention.indexer->head_dim, by_position};
}

size_t blocks_in_page(const IndexerShape& shape) {
  return round_up(ceil_div(kPageTokens, shape.block), kTileRows);
}

size_t block_key_bytes(const ModelShape& model) {
  return blocks_in_page(*model.attention.indexer) * index_layout(model, true).row_bytes();
}

size_t index_bytes(const ModelShape& model) {
  return block_key_bytes(model) + index_layout(model, true).bytes() + kPageTokens * sizeof(Position);
}

}  // namespace

Indexer::Indexer(Cpu& cpu, const ModelShape& model, size_t offset, const Activations& projected)
    : cpu_(cpu),
      shape_(*model.attention.indexer),
      rope_(model.attention.rope),
      encoding_(model.kv_type.keys == KvType::kF32 ? kF32Encoding : kF16Encoding),
      block_layout_(index_layout(model, false)),
      token_layout_(index_layout(model, true)),
      offset_(offset),
      layer_bytes_(index_bytes(model)),
      block_bytes_(block_key_bytes(model)),
      room_(8 * shape_.chosen + kPageTokens),
      lists_(model.max_rows + kGroupRows * cpu.pool.size()),
      projected_(projected),
      key_col_(model.attention.indexer_col()),
      keys_(model.max_rows, 3 * shape_.head_dim),
      scores_(cpu.pool.size() * kGroupRows * shape_.heads, blocks_in_page(shape_)),
      candidates_(cpu.pool.size() * (kGroupRows + 1) * room_ * sizeof(uint64_t)),
      chosen_(lists_ * shape_.chosen * sizeof(uint64_t)) {}

size_t Indexer::page_bytes(const ModelShape& model) { return model.attention_layers() * index_bytes(model); }

// The whole blocks among a sequence's first tokens.
size_t Indexer::blocks_among(const AttentionWeights& weights, size_t tokens) const {
  return (tokens - std::min(tokens, weights.skipped)) / shape_.block;
}

uint8_t* Indexer::block_keys(const AttentionWeights& weights, const Run& run, size_t page) const {
  return HostBuffer::data<uint8_t>(*run.pages[page]) + offset_ + weights.slot * layer_bytes_;
}

uint8_t* Indexer::token_keys(const AttentionWeights& weights, const Run& run, size_t page) const {
  return block_keys(weights, run, page) + block_bytes_;
}

uint8_t* Indexer::position_of(const AttentionWeights& weights, const Run& run, size_t index) const {
  return token_keys(weights, run, index / kPageTokens) + token_layout_.bytes() +
         index % kPageTokens * sizeof(Position);
}

float* Indexer::query_of(size_t row, size_t head) const {
  return projected_.row(row) + key_col_ + (1 + head) * shape_.head_dim;
}

uint64_t* Indexer::chosen_for(size_t row, size_t cut) const {
  return chosen_.data<uint64_t>() + (row * cuts_ + cut) * shape_.chosen;
}

// Of the block that ends with the token `index`.
void Indexer::store_block(const AttentionWeights& weights, const Run& run, size_t row, size_t index) const {
  const size_t dim = shape_.head_dim, first = index + 1 - shape_.block, page = index / kPageTokens;
  float *token = keys_.row(row), *mean = token + dim, *turns = mean + dim;
  std::fill_n(mean, dim, 0.0F);
  for (size_t i = first; i <= index; ++i) {
    encoding_.decode(
        {token_keys(weights, run, i / kPageTokens) + i % kPageTokens * token_layout_.row_bytes()}, dim,
        token);
    cpu_.kernels.blend(mean, 1, token, 1 / static_cast<float>(shape_.block), dim);
  }
  cpu_.rms_norm(mean, cpu_.weights[weights.indexer.key_norm], dim, mean);
  find_turns(rope_, load_bytes<Position>(position_of(weights, run, first)), turns);
  turn_head(rope_, turns, mean);
  cpu_.kernels.store_kv(block_layout_, KvRole::kKeys, mean, block_keys(weights, run, page),
                        blocks_among(weights, index) - blocks_among(weights, page * kPageTokens));
}

void Indexer::store(const AttentionWeights& weights, const Batch& batch) {
  const size_t rows = batch.positions.size();
  const auto for_each_token = [&](const auto& body) {
    cpu_.for_each_row(rows, [&](size_t row) {
      const Run& run = run_of(batch.runs, row);
      if (const size_t index = run.past + row - run.first_row; index >= weights.skipped)
        body(run, row, index);
    });
  };
  for_each_token([&](const Run& run, size_t row, size_t index) {
    cpu_.kernels.store_kv(token_layout_, KvRole::kKeys, projected_.row(row) + key_col_,
                          token_keys(weights, run, index / kPageTokens), index % kPageTokens);
    store_bytes(position_of(weights, run, index), batch.positions[row]);
  });
  for_each_token([&](const Run& run, size_t row, size_t index) {
    if (blocks_among(weights, index + 1) > blocks_among(weights, index))
      store_block(weights, run, row, index);
  });
}

void Indexer::list_groups(const AttentionWeights& weights, const Batch& batch) {
  const size_t first_choosing = (shape_.chosen + 1) * shape_.block - 1 + weights.skipped;
  size_t pages = 0;
  groups_.clear();
  for (const Run& run : batch.runs) {
    for (size_t i = first_choosing - std::min(first_choosing, run.past); i < run.rows; i += kGroupRows)
      groups_.push_back({&run, {i, std::min(kGroupRows, run.rows - i)}});
    pages = std::max(pages, (run.past + run.rows) / kPageTokens);
  }
  if (groups_.empty()) return;
  cuts_ = std::max<size_t>(1, std::min({cpu_.pool.size() / groups_.size(), pages / kLeastCutPages,
                                        lists_ / batch.positions.size()}));
}

// Leaves each row's scores, the sum over its heads of max(0, query . key), in the place of its first head's.
void Indexer::score_page(const PackedMatrix& keys, const Group& group, size_t thread) const {
  const size_t first = thread * kGroupRows * shape_.heads, queries = group.rows.count * shape_.heads;
  std::array<Operand, kMaxOperands> operands;
  for (size_t index = 0, count = 0; index < queries; ++index) {
    const size_t row = group.run->first_row + group.rows.first + index / shape_.heads;
    operands[count++] = {.values = query_of(row, index % shape_.heads), .out = scores_.row(first + index)};
    if (count == operands.size() || index + 1 == queries)
      cpu_.kernels.multiply(keys, 0, keys.tiles(), {operands.data(), std::exchange(count, 0)}, Sink::kStore);
  }
  const size_t blocks = keys.tiles() * kTileRows;
  for (size_t index = first; index < first + queries; index += shape_.heads) {
    float* __restrict sums = scores_.row(index);
    for (size_t i = 0; i < blocks; ++i) sums[i] = sums[i] > 0 ? sums[i] : 0;
    for (size_t head = 1; head < shape_.heads; ++head) {
      const float* __restrict products = scores_.row(index + head);
      for (size_t i = 0; i < blocks; ++i) sums[i] += products[i] > 0 ? products[i] : 0;
    }
  }
}

void Indexer::choose_in(const AttentionWeights& weights, const Group& group, size_t cut,
                        size_t thread) const {
  const Run& run = *group.run;
  uint64_t* rooms = candidates_.data<uint64_t>() + thread * (kGroupRows + 1) * room_;
  std::array<BestBlocks, kGroupRows> best;
  for (size_t i = 0; i < group.rows.count; ++i)
    best[i] = {shape_.chosen, {rooms + i * room_, room_}, rooms + kGroupRows * room_};

  const size_t tokens = run.past + group.rows.end();
  const Range pages = share(ceil_div(tokens, kPageTokens), cuts_, cut);
  for (size_t page = pages.first; page < pages.end(); ++page) {
    const size_t start = page * kPageTokens, first = blocks_among(weights, start);
    const auto blocks_here = [&](size_t length) {
      return blocks_among(weights, std::clamp(length, start, start + kPageTokens)) - first;
    };
    if (blocks_here(tokens) == 0) continue;
    score_page({encoding_, blocks_here(tokens), shape_.head_dim, block_keys(weights, run, page)}, group,
               thread);
    for (size_t i = 0; i < group.rows.count; ++i)
      best[i].add(scores_.row((thread * kGroupRows + i) * shape_.heads),
                  {first, blocks_here(run.past + group.rows.first + i + 1)});
  }
  for (size_t i = 0; i < group.rows.count; ++i)
    best[i].finish(chosen_for(run.first_row + group.rows.first + i, cut));
}

void Indexer::merge_cuts(size_t row, size_t thread) const {
  uint64_t* rooms = candidates_.data<uint64_t>() + thread * (kGroupRows + 1) * room_;
  BestBlocks best(shape_.chosen, {rooms, room_}, rooms + room_);
  for (size_t cut = 0; cut < cuts_; ++cut) best.add({chosen_for(row, cut), shape_.chosen});
  best.finish(chosen_for(row, 0));
}

void Indexer::choose(const AttentionWeights& weights, const Batch& batch, const Activations& turns) {
  list_groups(weights, batch);
  if (groups_.empty()) return;
  const size_t rows = batch.positions.size(), dim = shape_.head_dim;
  cpu_.for_each_row(rows, [&](size_t row) {
    for (float* head = query_of(row, 0); head < query_of(row, shape_.heads); head += dim) {
      cpu_.rms_norm(head, cpu_.weights[weights.indexer.query_norm], dim, head);
      turn_head(rope_, turns.row(row), head);
    }
  });
  cpu_.pool.run(groups_.size() * cuts_, [&](size_t task, size_t thread) {
    choose_in(weights, groups_[task / cuts_], task % cuts_, thread);
  });
  if (cuts_ == 1) return;
  cpu_.pool.run(groups_.size(), [&](size_t task, size_t thread) {
    const Group& group = groups_[task];
    for (size_t i = group.rows.first; i < group.rows.end(); ++i) merge_cuts(group.run->first_row + i, thread);
  });
}

size_t Indexer::seen_by(const AttentionWeights& weights, size_t index) const {
  const size_t blocks = blocks_among(weights, index + 1);
  return index + 1 - weights.skipped - (blocks - std::min(blocks, shape_.chosen)) * shape_.block;
}

void Indexer::list(const AttentionWeights& weights, size_t row, size_t index, Range which,
                   size_t* out) const {
  const size_t blocks = blocks_among(weights, index + 1);
  const uint64_t* chosen = chosen_for(row, 0);
  for (size_t i = which.first, rank = i / shape_.block; i < which.end(); ++rank) {
    const size_t block = blocks <= shape_.chosen ? rank
                         : rank < shape_.chosen  ? block_of(chosen[rank])
                                                 : blocks;
    const size_t shift = weights.skipped + (block - rank) * shape_.block;
    for (const size_t end = std::min(which.end(), (rank + 1) * shape_.block); i < end; ++i)
      *out++ = i + shift;
  }
}

}  // namespace quoll
