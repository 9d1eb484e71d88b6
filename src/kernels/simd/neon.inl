// For Arm CPUs without dot products, such as the Cortex-A72: smlal into 16 bits, then sadalp into 32.
#include "kernels/simd/neon_lanes.inl"

constexpr std::string_view kName = "neon";
constexpr size_t kCodeBlock = 2;  // a row has partial sums and whole ones

constexpr unsigned kernel_bits(unsigned level_bits) { return std::max(level_bits, 4U); }

// The even and the odd bytes of eight lanes. The compiler takes levels apart once for all rows.
struct Unzipped {
  int8x16_t even, odd;
};
QUOLL_INLINE Unzipped unzip(uint32x4_t a, uint32x4_t b) {
  return {vuzp1q_s8(as_i8(a), as_i8(b)), vuzp2q_s8(as_i8(a), as_i8(b))};
}
QUOLL_INLINE int16x8_t add_low(int16x8_t sum, Unzipped a, Unzipped b) {
  return vmlal_s8(vmlal_s8(sum, vget_low_s8(a.even), vget_low_s8(b.even)), vget_low_s8(a.odd),
                  vget_low_s8(b.odd));
}
QUOLL_INLINE int16x8_t add_high(int16x8_t sum, Unzipped a, Unzipped b) {
  return vmlal_high_s8(vmlal_high_s8(sum, a.even, b.even), a.odd, b.odd);
}

// Adds two products to each half of a lane.
QUOLL_INLINE I32 dot_add(I32 partial, I32 levels, I32 codes) {
  const Unzipped a[] = {unzip(levels.q0, levels.q1), unzip(levels.q2, levels.q3)};
  const Unzipped b[] = {unzip(codes.q0, codes.q1), unzip(codes.q2, codes.q3)};
  return join(add_low(as_i16(partial.q0), a[0], b[0]), add_high(as_i16(partial.q1), a[0], b[0]),
              add_low(as_i16(partial.q2), a[1], b[1]), add_high(as_i16(partial.q3), a[1], b[1]));
}
QUOLL_INLINE I32 add_widened(I32 sum, I32 partial) {
  return join(
      vpadalq_s16(as_i32(sum.q0), as_i16(partial.q0)), vpadalq_s16(as_i32(sum.q1), as_i16(partial.q1)),
      vpadalq_s16(as_i32(sum.q2), as_i16(partial.q2)), vpadalq_s16(as_i32(sum.q3), as_i16(partial.q3)));
}

// Adds a span's products to `dots`. With kFlip, levels lose 128 first.
template <class Codes, size_t kSpanSteps, bool kFlip, size_t kRows>
QUOLL_INLINE void add_span(const uint8_t* codes, Table table, size_t first,
                           const Q8Group* const (&rows)[kRows], size_t group, I32 (&dots)[kRows]) {
  // A step adds at most 2 * 127 times the highest level to 16 bits.
  constexpr size_t kRun = std::min<size_t>(kSpanSteps, 1U << (7 - std::min(Codes::kLevelBits, 7U)));
  I32 partials[kRows];
  QUOLL_UNROLL
  for (size_t i = 0; i < kSpanSteps; ++i) {
    if constexpr (kRows > 1 && Codes::kStreamed) reload_memory();
    I32 levels = Codes::levels(codes, first + i, table);
    if constexpr (kFlip) levels = levels ^ splat_bits(0x80808080);
    QUOLL_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const I32 four = splat_bits(load_bytes<uint32_t>(rows[r][group].codes + 4 * (first + i)));
      partials[r] = dot_add(i % kRun == 0 ? splat_bits(0) : partials[r], levels, four);
      pin(partials[r]);
      if (i % kRun != kRun - 1) continue;
      dots[r] = add_widened(dots[r], partials[r]);
      pin(dots[r]);
    }
  }
  if constexpr (kRows > 1) reload_memory();
}

template <size_t kCount>
QUOLL_INLINE I32 times_128_summed(const int8_t* codes) {
  int16x8_t pairs = vdupq_n_s16(0);
  QUOLL_UNROLL
  for (size_t i = 0; i < kCount; i += 16) pairs = vpadalq_s8(pairs, vld1q_s8(codes + i));
  const int32x4_t sums = vdupq_n_s32(vaddlvq_s16(pairs)) * 128;
  return join(sums, sums, sums, sums);
}

#include "kernels/simd/neon_signed.inl"
