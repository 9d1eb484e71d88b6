// AVX-512 with vpdpbusd. portable.inl says what each operation means.
#include "kernels/simd/avx512_lanes.inl"

constexpr std::string_view kName = "avx512-vnni";

// vpdpbusd takes four cycles and two start in each, so at least eight sums must be in flight.
constexpr size_t kCodeBlock = 10;
constexpr size_t kStreams = 1;  // up to 10 % faster on Zen 4 than two

constexpr bool kShortSums = false;  // vpdpbusd sums straight into 32 bits

QUOLL_INLINE I32 dot_add(I32 partial, I32 levels, I32 codes) {
  return {_mm512_dpbusd_epi32(partial.all, levels.all, codes.all)};
}
QUOLL_INLINE I32 dot_start(I32 levels, I32 codes) { return dot_add(splat_bits(0), levels, codes); }
QUOLL_INLINE I32 widen(I32 partial, I32 /*factors*/) { return partial; }

QUOLL_INLINE I32 dot_shorts(I32 sum, I32 a, I32 b) { return {_mm512_dpwssd_epi32(sum.all, a.all, b.all)}; }
