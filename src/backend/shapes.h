// The dimensions and variants of the operations that a back end provides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace quoll {

// Rotary position embedding. Pair j of a head turns by frequencies[j] * position[axes[j]].
struct Rope {
  std::vector<double> frequencies;
  std::vector<uint8_t> axes;    // 0 time, 1 row, 2 column
  float magnitude = 1;          // YaRN's factor on the cosine and sine
  bool adjacent_pairs = false;  // pair j is dimensions (2j, 2j + 1), not (j, j + pairs)
};

// Sparse attention. A row sees the blocks of tokens that score best, and the tokens after the last whole one.
struct IndexerShape {
  size_t heads = 0;
  size_t head_dim = 0;
  size_t block = 0;   // tokens
  size_t chosen = 0;  // blocks
};

struct AttentionShape {
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_dim = 0;
  bool gated = false;  // q and k are normalised, and each query head is followed by its output gate
  Rope rope;
  bool normed = false;  // q and k are normalised without a gate; only on the CPU
  std::optional<IndexerShape> indexer;

  bool norms_heads() const { return gated || normed; }
  size_t query_rows() const { return heads * head_dim * (gated ? 2 : 1); }

  // Of the projections side by side: queries, keys, values, and then an indexer's key and queries.
  size_t indexer_col() const { return query_rows() + 2 * kv_heads * head_dim; }
  size_t projected_width() const {
    return indexer_col() + (indexer ? (1 + indexer->heads) * indexer->head_dim : 0);
  }
};

constexpr size_t kMaxTaps = 16;

struct DeltaNetShape {
  size_t key_heads = 0;
  size_t value_heads = 0;
  size_t key_dim = 0;
  size_t value_dim = 0;
  size_t taps = 0;  // of the causal convolution
  // Value head j reads key head j % key_heads (GGUF), not j / (value_heads / key_heads).
  bool heads_interleaved = false;
  bool sigmoid_gate = false;  // on the output, in place of SiLU

  size_t key_width() const { return key_heads * key_dim; }
  size_t value_width() const { return value_heads * value_dim; }
  size_t channels() const { return 2 * key_width() + value_width(); }
};

struct FeedForwardShape {
  size_t width = 0;    // of the network that every token passes: the dense one, or the shared expert
  size_t experts = 0;  // 0 in a dense model
  size_t experts_used = 0;
  size_t expert_width = 0;
  bool renormalised = true;  // the shares of a token's experts add up to one
};

// Qwen4's residual streams, which lie end to end in a row. Other models have one.
struct StreamShape {
  size_t count = 1;
  size_t rank = 0;  // of the network that weighs them
};

// The constants of one n-gram table, of which a head owns `sizes[head]` rows from `offsets[head]` on.
struct NgramHash {
  size_t layer = 0;
  std::vector<uint64_t> multipliers;  // for a token, the one before it, and so on
  std::vector<uint64_t> sizes, offsets;
};

// A token reads one row of a table for each head. The first heads hash two tokens, the next three, and so on.
struct NgramShape {
  size_t longest = 0;     // tokens in an n-gram; also the distance between the convolution's taps
  size_t heads_each = 0;  // for each length
  size_t row = 0;         // values
  size_t taps = 0;
  int32_t end_of_text = 0;  // no n-gram reaches back past this token
  std::vector<NgramHash> tables;

  size_t heads() const { return (longest - 1) * heads_each; }
};

// How keys or values are stored. The quantised types are rotated first; see kernels/kv_layout.h.
enum class KvType { kF16, kBF16, kF32, kQ8, kQ4 };

constexpr std::string_view name_of(KvType type) {
  constexpr std::string_view kNames[] = {"f16", "bf16", "f32", "q8_0", "q4_0"};
  return kNames[static_cast<size_t>(type)];
}

constexpr bool is_quantised(KvType type) { return type == KvType::kQ8 || type == KvType::kQ4; }

struct KvTypes {
  constexpr KvTypes(KvType both = KvType::kF16) : keys(both), values(both) {}  // NOLINT(*-explicit-*)
  constexpr KvTypes(KvType key_type, KvType value_type) : keys(key_type), values(value_type) {}

  bool operator==(const KvTypes&) const = default;

  KvType keys, values;
};

// Positions in one page of keys and values. Attention also sums page by page, so this number is
// part of the arithmetic.
constexpr size_t kPageTokens = 256;

}  // namespace quoll
