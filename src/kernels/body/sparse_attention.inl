// Attention of a few queries to listed positions of one head.
#pragma once

#include "kernels/body/attention.inl"

// The sums in registers: for so many queries, times so many positions' scores or vectors of the mix.
constexpr size_t kRowQueries = kRegisters >= 32 ? 8 : kRegisters / 2;
constexpr size_t kRowWidth = kRegisters >= 32 ? 2 : 1;

// The hardware cannot guess where the next rows lie, so each is fetched this many rows ahead.
constexpr size_t kRowsAhead = 16;

// Sixteen dimensions of a row, without its scale. `factors` is where the row has those.
template <KvFormat kFormat>
QUOLL_INLINE F32 load_dims(const uint8_t* row, size_t dim, size_t factors) {
  if constexpr (kFormat == KvFormat::kF32) return as_float(load_bits(row + 4 * dim));
  if constexpr (kFormat == KvFormat::kF16) return load_f16(row + 2 * dim);
  if constexpr (kFormat == KvFormat::kBF16) return load_bf16(row + 2 * dim);
  if constexpr (kFormat == KvFormat::kQ8) return to_float(load_i8(row + dim));
  const I32 codes = load_u8(row + dim / kKvFactorDims * kLanes) >> dim % kKvFactorDims / 4 & splat_bits(15);
  const auto factor = static_cast<float>(load_bytes<int8_t>(row + factors + dim / kKvFactorDims));
  return (to_float(codes) - splat(8.0F)) * splat(factor);
}

// Where queries, positions or dimensions do not fill the registers, the last one is computed again.
class RowAttention {
 public:
  RowAttention(const KvRows& rows, std::span<const PageQuery> queries)
      : rows_(rows), count_(rows.keys.size()), padded_(round_up(count_, kLanes)), queries_(queries.size()) {
    for (size_t r = 0; r < kRowQueries; ++r) {
      in_[r] = queries[std::min(r, queries_ - 1)].query;
      out_[r] = queries[std::min(r, queries_ - 1)].out;
    }
    std::ranges::copy(rows.values, std::ranges::copy(rows.keys, listed_).out);
    std::fill_n(listed_ + 2 * count_, kRowsAhead + kRowWidth, rows.values.back());
  }

  void run() {
    using enum KvFormat;
    using Step = void (RowAttention::*)();
    constexpr Step kScore[] = {&RowAttention::score<kF32>, &RowAttention::score<kF16>,
                               &RowAttention::score<kBF16>, &RowAttention::score<kQ8>,
                               &RowAttention::score<kQ4>};
    constexpr Step kMix[] = {&RowAttention::mix<kF32>, &RowAttention::mix<kF16>, &RowAttention::mix<kBF16>,
                             &RowAttention::mix<kQ8>, &RowAttention::mix<kQ4>};
    const size_t dims = rows_.key_layout.dims;
    (this->*kScore[static_cast<size_t>(rows_.key_layout.format)])();
    apply_scales(rows_.key_layout, rows_.keys);
    for (size_t r = 0; r < kRowQueries; ++r) {
      weigh_scores(scores_[r], count_, padded_, out_[r] + dims);
      std::fill_n(out_[r], dims, 0.0F);
    }
    apply_scales(rows_.value_layout, rows_.values);
    (this->*kMix[static_cast<size_t>(rows_.value_layout.format)])();
  }

 private:
  void apply_scales(const KvLayout& layout, std::span<const uint8_t* const> rows) {
    if (!layout.is_quantised()) return;
    alignas(kVectorBytes) float scales[kKvPositions] = {};
    const size_t at = layout.row_scale();
    for (size_t i = 0; i < count_; ++i) scales[i] = load_bytes<float>(rows[i] + at);
    for (float* scores : scores_) {
      std::fill(scores + count_, scores + padded_, 0.0F);
      scale(scores, 1, scales, padded_, scores);
    }
  }

  template <KvFormat kFormat>
  void score() {
    constexpr size_t kBits = KvLayout{kFormat}.bits();
    const size_t dims = rows_.key_layout.dims, factors = rows_.key_layout.row_factors();
    const size_t last_byte = rows_.key_layout.row_bytes() - 1;
    for (size_t first = 0; first < count_; first += kRowWidth) {
      const uint8_t* keys[kRowWidth];
      F32 sums[kRowWidth][kRowQueries];
      QUOLL_UNROLL
      for (size_t p = 0; p < kRowWidth; ++p) {
        keys[p] = listed_[std::min(first + p, count_ - 1)];
        prefetch(listed_[first + p + kRowsAhead], last_byte);
        QUOLL_UNROLL
        for (F32& sum : sums[p]) sum = splat(0.0F);
      }
      for (size_t dim = 0; dim < dims; dim += kLanes) {
        F32 key[kRowWidth];
        QUOLL_UNROLL
        for (size_t p = 0; p < kRowWidth; ++p) {
          prefetch(listed_[first + p + kRowsAhead], dim * kBits / 8);
          key[p] = load_dims<kFormat>(keys[p], dim, factors);
        }
        QUOLL_UNROLL
        for (size_t r = 0; r < kRowQueries; ++r) {
          const F32 query = load(in_[r] + dim);
          QUOLL_UNROLL
          for (size_t p = 0; p < kRowWidth; ++p) sums[p][r] = fma(key[p], query, sums[p][r]);
        }
      }
      QUOLL_UNROLL
      for (size_t p = 0; p < kRowWidth; ++p) {
        QUOLL_UNROLL
        for (size_t r = 0; r < kRowQueries; ++r) scores_[r][first + p] = sum_lanes(sums[p][r]);
      }
    }
  }

  // A few positions at a time, so that each row is read whole while it is in the first-level cache.
  template <KvFormat kFormat>
  void mix() {
    constexpr size_t kBits = KvLayout{kFormat}.bits();
    const size_t dims = rows_.value_layout.dims, factors = rows_.value_layout.row_factors();
    const uint8_t* const* values = listed_ + count_;
    for (size_t first = 0; first < count_; first += kRowsAhead) {
      for (size_t dim = 0; dim < dims; dim += kRowWidth * kLanes) {
        size_t at[kRowWidth];
        F32 sums[kRowWidth][kRowQueries];
        QUOLL_UNROLL
        for (size_t t = 0; t < kRowWidth; ++t) {
          at[t] = std::min(dim + t * kLanes, dims - kLanes);
          QUOLL_UNROLL
          for (size_t r = 0; r < kRowQueries; ++r) sums[t][r] = load(out_[r] + at[t]);
        }
        for (size_t p = first; p < std::min(first + kRowsAhead, count_); ++p) {
          prefetch(values[p + kRowsAhead], dim * kBits / 8);
          F32 value[kRowWidth];
          QUOLL_UNROLL
          for (size_t t = 0; t < kRowWidth; ++t) value[t] = load_dims<kFormat>(values[p], at[t], factors);
          QUOLL_UNROLL
          for (size_t r = 0; r < kRowQueries; ++r) {
            const F32 weight = splat(scores_[r][p]);
            QUOLL_UNROLL
            for (size_t t = 0; t < kRowWidth; ++t) sums[t][r] = fma(value[t], weight, sums[t][r]);
          }
        }
        QUOLL_UNROLL
        for (size_t t = 0; t < kRowWidth; ++t) {
          QUOLL_UNROLL
          for (size_t r = 0; r < kRowQueries; ++r) store(out_[r] + at[t], sums[t][r]);
        }
      }
    }
  }

  alignas(kVectorBytes) float scores_[kRowQueries][kKvPositions];
  const uint8_t* listed_[2 * kKvPositions + kRowsAhead + kRowWidth];  // in the order of reading: keys, values
  const KvRows& rows_;
  size_t count_, padded_, queries_;
  const float* in_[kRowQueries];
  float* out_[kRowQueries];
};

void attend_rows(const KvRows& rows, std::span<const PageQuery> queries) {
  [[maybe_unused]] const FlushSubnormals flush;
  for (size_t first = 0; first < queries.size(); first += kRowQueries)
    RowAttention(rows, queries.subspan(first, std::min(kRowQueries, queries.size() - first))).run();
}
