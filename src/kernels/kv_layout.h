// How one head's keys, or its values, are stored in a page.
//
// Either is a set of tiles whose 16 lanes are outputs. For keys a lane is a position and sums run over the
// dimensions; for values a lane is a dimension and sums run over the positions.
//
//   float types  [tile][term][16 lanes] items
//   q8_0, q4_0   [tile][vector][16 lanes][2] 16-bit words. A step is two terms, one in each of a lane's
//   words,
//                and a word has the signed codes of two or four steps, the first lowest.
//                Then a float scale for each position.
//   q4_0         Then [32 dimensions][position] signed factors of at most kMaxKvFactor, a byte each.
//
// So value = scale * factor * code, where factor * code is small enough to be multiplied as an integer.
//
// Sparse attention reads a few positions here and there, so it keeps each position's bytes together instead:
// its items or codes, its scale and its factors. Byte i of q4_0's 16 for 32 dimensions has the codes of
// dimensions i and, above it, 16 + i, each plus 8.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/units.h"

namespace quoll {

enum class KvFormat : uint8_t { kF32, kF16, kBF16, kQ8, kQ4 };

constexpr size_t kKvPositions = 256;  // in a page
constexpr size_t kMaxHeadDim = 1024;
constexpr size_t kKvFactorDims = 32;
constexpr int kMaxKvFactor = 31;

struct KvLayout {
  KvFormat format = KvFormat::kF16;
  size_t dims = 0;
  bool by_position = false;

  constexpr bool is_quantised() const { return format == KvFormat::kQ8 || format == KvFormat::kQ4; }
  constexpr size_t bits() const {
    return format == KvFormat::kF32 ? 32 : format == KvFormat::kQ8 ? 8 : format == KvFormat::kQ4 ? 4 : 16;
  }

  constexpr size_t factor_count() const {
    return format == KvFormat::kQ4 ? ceil_div(dims, kKvFactorDims) : 0;
  }

  // Offsets in bytes.
  constexpr size_t scales() const { return kKvPositions * dims * bits() / 8; }
  constexpr size_t factors() const { return scales() + (is_quantised() ? kKvPositions * sizeof(float) : 0); }
  constexpr size_t bytes() const {
    return by_position ? kKvPositions * row_bytes() : factors() + kKvPositions * factor_count();
  }

  // The same within one position's row, if `by_position`.
  constexpr size_t row_scale() const {
    return format == KvFormat::kQ4 ? round_up(dims, kKvFactorDims) / 2 : dims * bits() / 8;
  }
  constexpr size_t row_factors() const { return row_scale() + (is_quantised() ? sizeof(float) : 0); }
  constexpr size_t row_bytes() const { return row_factors() + factor_count(); }
};

}  // namespace quoll
