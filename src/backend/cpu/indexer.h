#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/cpu.h"

namespace quoll {

// Picks the tokens that each row of sparse attention sees. Of two blocks with one score, the earlier wins.
//
// A layer's part of a page has the keys of the blocks that end in it, as a matrix of floats; then each
// token's own key and its position. A block's key is made from those when its last token is stored, so a
// sequence can be cut back anywhere. Keys are f16, or f32 where attention's are.
class Indexer {
 public:
  // Its part of each page starts at `offset`. It finds its keys and queries in attention's `projected` rows.
  Indexer(Cpu& cpu, const ModelShape& model, size_t offset, const Activations& projected);

  static size_t page_bytes(const ModelShape& model);

  void store(const AttentionWeights& weights, const Batch& batch);

  // After store(). `turns` are those of each row's position.
  void choose(const AttentionWeights& weights, const Batch& batch, const Activations& turns);

  // After choose(): how many tokens the one with this index sees, and the indices of some of them, in order.
  size_t seen_by(const AttentionWeights& weights, size_t index) const;
  void list(const AttentionWeights& weights, size_t row, size_t index, Range which, size_t* out) const;

 private:
  // Rows of one run that have more blocks to choose from than they may see, and share a reading of their
  // keys.
  struct Group {
    const Run* run;
    Range rows;  // counted within the run
  };

  size_t blocks_among(const AttentionWeights& weights, size_t tokens) const;
  uint8_t* block_keys(const AttentionWeights& weights, const Run& run, size_t page) const;
  uint8_t* token_keys(const AttentionWeights& weights, const Run& run, size_t page) const;
  uint8_t* position_of(const AttentionWeights& weights, const Run& run, size_t index) const;
  float* query_of(size_t row, size_t head) const;
  uint64_t* chosen_for(size_t row, size_t cut) const;
  void store_block(const AttentionWeights& weights, const Run& run, size_t row, size_t index) const;
  void list_groups(const AttentionWeights& weights, const Batch& batch);
  void score_page(const PackedMatrix& keys, const Group& group, size_t thread) const;
  void choose_in(const AttentionWeights& weights, const Group& group, size_t cut, size_t thread) const;
  void merge_cuts(size_t row, size_t thread) const;

  Cpu& cpu_;
  IndexerShape shape_;
  Rope rope_;
  const Encoding& encoding_;
  KvLayout block_layout_, token_layout_;
  size_t offset_, layer_bytes_, block_bytes_;
  size_t room_;   // for one row's candidates
  size_t lists_;  // that `chosen_` holds

  const Activations& projected_;
  size_t key_col_;
  Activations keys_;    // for each row: a token's, a block's, and that one's turns
  Activations scores_;  // for each thread: each head of a group, against one page
  Memory candidates_;   // for each thread: each row of a group, and one spare
  Memory chosen_;       // [row][cut]; in the end a row's blocks are in its first cut
  std::vector<Group> groups_;
  size_t cuts_ = 1;  // tasks that share a group's pages
};

}  // namespace quoll
