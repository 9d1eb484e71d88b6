#pragma once

#include <optional>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/indexer.h"

namespace quoll {

// The attention mixer. A page is [layer][kv head][keys, values], each laid out as KvLayout says.
// Quantised keys and values are stored rotated, so queries are rotated too, and results rotated back.
//
// A query attends to each page separately, and the parts are merged in the order of the pages. So
// the result is the same whether one thread walks all pages or they are shared out.
//
// With an indexer, whose own part of a page comes last, each row has a list of the tokens that it sees. Each
// kPageTokens of that list then take the place of a page.
class Attention {
 public:
  Attention(Cpu& cpu, const ModelShape& model);

  static size_t page_bytes(const ModelShape& model);

  void begin(const Batch& batch);
  void add(const AttentionWeights& weights, const Activations& in, const Activations& sum);
  void store(const AttentionWeights& weights, const Activations& in);  // only the keys and values
  void add_stored(const AttentionWeights& weights, const Activations& in,
                  const Activations& sum);  // the rest

  // The middle of add() and of store(), for a caller that makes the projections before and after it.
  std::vector<Cpu::Projection> projections(const AttentionWeights& weights, bool with_queries) const;
  const Activations& projected() const { return projected_; }
  void store_projected(const AttentionWeights& weights);
  const Activations& mix_projected(const AttentionWeights& weights);

 private:
  // Some rows of one run and the query heads of one kv head: queries that read the same keys.
  struct Block {
    const Run* run;
    Range rows;  // counted within the run
    size_t kv_head;
    size_t listed = 0;  // with an indexer: the tokens that its one row sees

    size_t pages() const {
      return ceil_div(listed > 0 ? listed : std::max(run->past + rows.end(), run->length), kPageTokens);
    }
    // The first of its rows that sees any of `page`, counted within the block.
    size_t first_seeing(size_t page) const {
      return run->length > 0 || listed > 0
                 ? 0
                 : page * kPageTokens - std::min(page * kPageTokens, run->past + rows.first);
    }
  };

  // The keys or the values that a run adds to a few positions of one page.
  struct Write {
    Block block;
    KvRole role;
  };

  uint8_t* keys_of(const Run& run, size_t page, size_t slot, size_t kv_head) const;
  float* query_of(size_t row, size_t head) const;
  float* slot_of(const Memory& memory, size_t index) const;
  void prepare_query(const AttentionWeights& weights, size_t row, size_t head) const;
  void write(const AttentionWeights& weights, const Write& write) const;
  void list_writes(const AttentionWeights& weights);
  void prepare(const AttentionWeights& weights, size_t heads);

  // A block's queries are numbered [row][head].
  Range queries_of(const Block& block, size_t parts, size_t part) const {
    return share(block.rows.count * group_, parts, part);
  }
  void attend(const Block& block, Range queries, const AttentionWeights& weights, size_t page,
              float* parts) const;
  void attend_listed(const Block& block, std::span<const PageQuery> queries, const AttentionWeights& weights,
                     size_t page) const;
  void merge(const Block& block, Range queries, size_t page, const float* parts, float* totals) const;
  void conclude(const Block& block, Range queries, const AttentionWeights& weights,
                const float* totals) const;
  void attend_by_block(const AttentionWeights& weights);
  void attend_by_page(const AttentionWeights& weights);
  void mix(const AttentionWeights& weights);
  void add_output(const AttentionWeights& weights, const Activations& sum);

  Cpu& cpu_;
  AttentionShape shape_;
  KvLayout keys_, values_;
  size_t group_;        // query heads for each kv head
  size_t block_rows_;   // at most
  size_t part_floats_;  // of one query's result for a page

  Activations projected_;     // as in AttentionShape
  Activations rope_factors_;  // the cosine and sine of each rotary pair
  Activations mixed_;
  Memory parts_, totals_;
  std::optional<Indexer> indexer_;
  const Batch* batch_ = nullptr;
  std::vector<Block> blocks_;
  std::vector<Write> writes_;
  size_t rows_ = 0;
};

}  // namespace quoll
