// A float tile times float rows. Attention uses it too, with keys and values as the tiles.

// out[r][offset + lane] = sum over i < depth of tile[i][lane] * rows[r][i], in the order of i.
using FloatKernel = void (*)(const uint8_t* tile, size_t depth, const float* const* rows, float* const* out,
                             size_t offset);

template <Family kType, size_t kRows>
void multiply_float_tile(const uint8_t* tile, size_t depth, const float* const* rows, float* const* out,
                         size_t offset) {
  F32 sums[kRows];
  QUOLL_UNROLL
  for (size_t r = 0; r < kRows; ++r) sums[r] = splat(0.0F);
  for (size_t i = 0; i < depth; ++i, tile += kTileRows * (kType == Family::kF32 ? 4 : 2)) {
    prefetch(tile, kPrefetchBytes);
    const F32 weights = kType == Family::kF32   ? as_float(load_bits(tile))
                        : kType == Family::kF16 ? load_f16(tile)
                                                : load_bf16(tile);
    QUOLL_UNROLL
    for (size_t r = 0; r < kRows; ++r) sums[r] = fma(weights, splat(rows[r][i]), sums[r]);
  }
  QUOLL_UNROLL
  for (size_t r = 0; r < kRows; ++r) store(out[r] + offset, sums[r]);
}

template <Family kType, size_t... kIndex>
constexpr std::array<FloatKernel, kFloatBlock> float_kernels(std::index_sequence<kIndex...> /*sizes*/) {
  return {multiply_float_tile<kType, kIndex + 1>...};
}

inline FloatKernel float_kernel(Family type, size_t rows) {
  static constexpr std::make_index_sequence<kFloatBlock> kSizes;
  static constexpr auto kF32 = float_kernels<Family::kF32>(kSizes);
  static constexpr auto kF16 = float_kernels<Family::kF16>(kSizes);
  static constexpr auto kBF16 = float_kernels<Family::kBF16>(kSizes);
  return (type == Family::kF32 ? kF32 : type == Family::kF16 ? kF16 : kBF16)[rows - 1];
}

// The size of the next block, when `left` rows are split evenly into blocks of at most `most`.
constexpr size_t next_block(size_t left, size_t most) { return ceil_div(left, ceil_div(left, most)); }
