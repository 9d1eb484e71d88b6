// AVX2 alone. portable.inl says what each operation means.
#include "kernels/simd/avx2_lanes.inl"

constexpr std::string_view kName = "avx2";
constexpr size_t kCodeBlock = 4;
constexpr size_t kShortBlock = 4;

constexpr bool kShortSums = true;  // vpmaddubsw adds two products into 16 bits

QUOLL_INLINE F32 exchange(F32 v, size_t distance) {
  if (distance == 8) return {v.high, v.low};
  if (distance == 4)
    return {_mm256_permute2f128_ps(v.low, v.low, 1), _mm256_permute2f128_ps(v.high, v.high, 1)};
  return {_mm256_permute_ps(v.low, 0xB1), _mm256_permute_ps(v.high, 0xB1)};
}

QUOLL_INLINE I32 dot_start(I32 levels, I32 codes) {
  return {_mm256_maddubs_epi16(levels.low, codes.low), _mm256_maddubs_epi16(levels.high, codes.high)};
}
QUOLL_INLINE I32 dot_add(I32 partial, I32 levels, I32 codes) {
  const I32 next = dot_start(levels, codes);
  return {_mm256_add_epi16(partial.low, next.low), _mm256_add_epi16(partial.high, next.high)};
}
QUOLL_INLINE I32 widen(I32 partial, I32 factors) {
  return {_mm256_madd_epi16(partial.low, factors.low), _mm256_madd_epi16(partial.high, factors.high)};
}

QUOLL_INLINE I32 dot_shorts(I32 sum, I32 a, I32 b) { return sum + widen(a, b); }
