#include "backend/cpu/ngrams.h"

#include <array>
#include <cmath>

#include "backend/cpu/delta_net.h"
#include "backend/cpu/host_buffer.h"
#include "base/bytes.h"

namespace quoll {
namespace {

// Holds an entry's token, or the place of a ring's next entry, and keeps what follows on a cache line.
constexpr size_t kWordFloats = 16;

size_t entry_floats(const ModelShape& model) { return model.residual_width() + kWordFloats; }

size_t ring_entries(const NgramShape& shape) {
  return std::max((shape.taps - 1) * shape.longest, shape.longest - 1);
}

size_t ring_floats(const ModelShape& model) {
  return kWordFloats + ring_entries(model.ngrams) * entry_floats(model);
}

}  // namespace

Ngrams::Ngrams(Cpu& cpu, const ModelShape& model, const WeightMap& weights)
    : cpu_(cpu),
      model_(model),
      shape_(model.ngrams),
      width_(model.residual_width()),
      entry_floats_(entry_floats(model)),
      ring_entries_(ring_entries(shape_)),
      looked_up_(model.max_rows, shape_.heads() * shape_.row),
      values_(model.max_rows, model.hidden),
      entries_(model.max_rows, entry_floats_) {
  for (const std::vector<StoredMatrix>& shards : weights.ngram_tables) {
    Table& table = tables_.emplace_back(Table{shards});
    for (const StoredMatrix& shard : shards)
      table.ends.push_back((table.ends.empty() ? 0 : table.ends.back()) + shard.rows);
  }
}

size_t Ngrams::recurrent_bytes(const ModelShape& model) {
  return model.ngrams.tables.empty() ? 0 : model.ngrams.tables.size() * ring_floats(model) * sizeof(float);
}

size_t Ngrams::replay_bytes_per_row(const ModelShape& model) {
  return model.ngrams.tables.size() * entry_floats(model) * sizeof(float);
}

float* Ngrams::ring_of(size_t table, const Buffer& recurrent) const {
  return HostBuffer::data<float>(recurrent) + DeltaNet::recurrent_bytes(model_) / sizeof(float) +
         table * ring_floats(model_);
}

float* Ngrams::replay_entry(size_t table, const Buffer& replay_buffer, size_t row) const {
  const size_t rows = replay_buffer.size() / cpu_state_sizes(model_).replay_bytes_per_row;
  return HostBuffer::data<float>(replay_buffer) +
         rows * DeltaNet::replay_bytes_per_row(model_) / sizeof(float) +
         (row * tables_.size() + table) * entry_floats_;
}

// The ring's entries are followed by the accepted ones of the replay buffer, and those by the run's rows.
const float* Ngrams::entry_before(size_t table, const Run& run, size_t row, size_t back) const {
  if (back <= row - run.first_row) return entries_.row(row - back);
  back -= row - run.first_row;
  if (back <= run.accepted) return replay_entry(table, *run.replay_buffer, run.accepted - back);
  back -= run.accepted;
  const float* ring = ring_of(table, *run.recurrent);
  return ring + kWordFloats +
         (load_bytes<uint32_t>(ring) + ring_entries_ - back) % ring_entries_ * entry_floats_;
}

void Ngrams::push(size_t table, const float* entry, const Buffer& recurrent) const {
  float* ring = ring_of(table, recurrent);
  const size_t next = load_bytes<uint32_t>(ring) % ring_entries_;
  std::memcpy(ring + kWordFloats + next * entry_floats_, entry, entry_floats_ * sizeof(float));
  store_bytes(ring, static_cast<uint32_t>((next + 1) % ring_entries_));
}

// A token is kept as its difference from the end of a text, which a new, zeroed state thus begins with.
void Ngrams::note_tokens(const Batch& batch) const {
  for (size_t row = 0; row < batch.tokens.size(); ++row)
    store_bytes<Token>(entries_.row(row) + width_, batch.tokens[row] ^ shape_.end_of_text);
}

// Calls use(shard, its row, where that belongs in `looked_up_`) for each head of each token.
template <class Use>
void Ngrams::for_each_table_row(size_t table, const Batch& batch, const Use& use) {
  const NgramHash& constants = shape_.tables[table];
  const std::vector<StoredMatrix>& shards = tables_[table].shards;
  const std::vector<uint64_t>& ends = tables_[table].ends;
  note_tokens(batch);
  cpu_.for_each_row(batch.tokens.size(), [&](size_t row) {
    uint64_t hash = static_cast<uint64_t>(batch.tokens[row]) * constants.multipliers[0];
    bool has_ended = false;
    for (size_t back = 1, head = 0; back < shape_.longest; ++back) {
      const Token difference =
          has_ended ? 0 : load_bytes<Token>(entry_before(table, run_of(batch.runs, row), row, back) + width_);
      has_ended = difference == 0;
      hash ^= static_cast<uint64_t>(difference ^ shape_.end_of_text) * constants.multipliers[back];
      for (; head < back * shape_.heads_each; ++head) {
        const uint64_t index = constants.offsets[head] + hash % constants.sizes[head];
        const auto at = static_cast<size_t>(std::ranges::upper_bound(ends, index) - ends.begin());
        use(shards[at], index - (ends[at] - shards[at].rows), looked_up_.row(row) + head * shape_.row);
      }
    }
  });
}

void Ngrams::expect(const NgramWeights& weights, const Batch& batch) {
  for_each_table_row(weights.table, batch,
                     [](const StoredMatrix& shard, size_t row, float* /*out*/) { shard.expect_row(row); });
}

// Leaves the row's input to the convolution in the place of its keys.
void Ngrams::add_gated(const NgramWeights& weights, size_t row, const Activations& streams) const {
  const Kernels& kernels = cpu_.kernels;
  const size_t hidden = model_.hidden;
  for (size_t col = 0; col < width_; col += hidden) {
    float* x = streams.row(row) + col;
    float* own = entries_.row(row) + col;
    // norm(key) . norm(x) / sqrt(hidden), with the second norm's weights moved to the key
    cpu_.rms_norm(own, cpu_.weights[weights.key_norm] + col, hidden, own);
    kernels.scale(own, 1, cpu_.weights[weights.query_norm] + col, hidden, own);
    const float match = kernels.dot(own, x, hidden) /
                        std::sqrt(kernels.dot(x, x, hidden) + cpu_.norm_epsilon * static_cast<float>(hidden));
    const float root = match == 0 ? 0 : std::copysign(std::sqrt(std::max(std::abs(match), 1e-6F)), match);
    kernels.scale(values_.row(row), 1 / (1 + std::exp(-root)), nullptr, hidden, own);
    kernels.blend(x, 1, own, 1, hidden);
    cpu_.rms_norm(own, cpu_.weights[weights.convolution_norm] + col, hidden, own);
  }
}

void Ngrams::add_convolved(const NgramWeights& weights, const Run& run, size_t row,
                           const Activations& streams) const {
  std::array<const float*, kMaxTaps> inputs;
  for (size_t tap = 0; tap < shape_.taps; ++tap)
    inputs[tap] = entry_before(weights.table, run, row, (shape_.taps - 1 - tap) * shape_.longest);
  float* result = values_.row(row);
  for (size_t col = 0; col < width_; col += model_.hidden) {
    cpu_.kernels.convolve({inputs.data(), shape_.taps}, cpu_.weights[weights.convolution] + col, width_,
                          model_.hidden, result);
    cpu_.kernels.blend(streams.row(row) + col, 1, result, 1, model_.hidden);
    for (size_t tap = 0; tap < shape_.taps; ++tap) inputs[tap] += model_.hidden;
  }
}

void Ngrams::keep(const NgramWeights& weights, const Run& run) const {
  const size_t end = run.first_row + run.rows - run.unverified;
  if (run.accepted > 0) replay(weights, *run.replay_buffer, run.accepted, *run.recurrent);
  // Whole turns of the ring would only be written over.
  const size_t turns = (end - run.first_row) / ring_entries_;
  for (size_t row = run.first_row + (turns > 0 ? turns - 1 : 0) * ring_entries_; row < end; ++row)
    push(weights.table, entries_.row(row), *run.recurrent);
  for (size_t i = 0; i < run.unverified; ++i)
    std::memcpy(replay_entry(weights.table, *run.replay_buffer, i), entries_.row(end + i),
                entry_floats_ * sizeof(float));
}

void Ngrams::add(const NgramWeights& weights, const Batch& batch, const Activations& streams) {
  const size_t rows = batch.tokens.size();
  for_each_table_row(weights.table, batch,
                     [](const StoredMatrix& shard, size_t row, float* out) { shard.read_row(row, out); });
  cpu_.quantize(looked_up_, rows);
  cpu_.project(looked_up_, rows, {{weights.key}}, entries_);
  cpu_.project(looked_up_, rows, {{weights.value}}, values_);
  cpu_.for_each_row(rows, [&](size_t row) { add_gated(weights, row, streams); });
  cpu_.for_each_row(rows, [&](size_t row) { add_convolved(weights, run_of(batch.runs, row), row, streams); });
  cpu_.for_each_row(batch.runs.size(), [&](size_t run) { keep(weights, batch.runs[run]); });
}

void Ngrams::replay(const NgramWeights& weights, const Buffer& replay_buffer, size_t rows,
                    Buffer& recurrent) const {
  for (size_t row = 0; row < rows; ++row)
    push(weights.table, replay_entry(weights.table, replay_buffer, row), recurrent);
}

}  // namespace quoll
