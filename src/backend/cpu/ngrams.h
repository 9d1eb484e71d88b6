#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cpu/cpu.h"

namespace quoll {

// Qwen4's n-gram embedding. A hash of each token and the few before it picks rows of a table, which stays in
// its file. Each stream takes as much of them as matches it, directly and through a dilated convolution.
//
// An entry is a token's input to the convolution, and then the token. For each table, the recurrent buffer
// has a ring of the last entries after DeltaNet's part. The replay buffer has [row][table] entries, also
// after that.
class Ngrams {
 public:
  Ngrams(Cpu& cpu, const ModelShape& model, const WeightMap& weights);

  static size_t recurrent_bytes(const ModelShape& model);
  static size_t replay_bytes_per_row(const ModelShape& model);

  void expect(const NgramWeights& weights, const Batch& batch);
  void add(const NgramWeights& weights, const Batch& batch, const Activations& streams);
  void replay(const NgramWeights& weights, const Buffer& replay_buffer, size_t rows, Buffer& recurrent) const;

 private:
  struct Table {
    std::vector<StoredMatrix> shards;
    std::vector<uint64_t> ends;  // of each shard's rows
  };

  float* ring_of(size_t table, const Buffer& recurrent) const;
  float* replay_entry(size_t table, const Buffer& replay_buffer, size_t row) const;
  const float* entry_before(size_t table, const Run& run, size_t row, size_t back) const;
  void push(size_t table, const float* entry, const Buffer& recurrent) const;
  void note_tokens(const Batch& batch) const;
  template <class Use>
  void for_each_table_row(size_t table, const Batch& batch, const Use& use);
  void add_gated(const NgramWeights& weights, size_t row, const Activations& streams) const;
  void add_convolved(const NgramWeights& weights, const Run& run, size_t row,
                     const Activations& streams) const;
  void keep(const NgramWeights& weights, const Run& run) const;

  Cpu& cpu_;
  const ModelShape& model_;
  const NgramShape& shape_;
  size_t width_, entry_floats_, ring_entries_;
  std::vector<Table> tables_;
  Activations looked_up_, values_;
  Activations entries_;  // of the batch's rows; at first their keys
};

}  // namespace quoll
