// For Arm CPUs with i8mm, such as Apple's M2 and the Neoverse V1.
//
// Packed codes meet few rows, and go through usdot. Expanded ones go through usmmla, which does twice as
// much: two rows of weights times two of activations, over eight columns.
#include "kernels/simd/neon_lanes.inl"

constexpr std::string_view kName = "neon-i8mm";

template <int kLane>
QUOLL_INLINE int32x4_t dot_4(uint32x4_t sum, uint32x4_t levels, int8x16_t codes) {
  return vusdotq_laneq_s32(as_i32(sum), as_u8(levels), codes, kLane);
}

#include "kernels/simd/neon_by_lane.inl"

constexpr unsigned kernel_bits(unsigned /*level_bits*/) { return 8; }
constexpr bool arranges(unsigned /*level_bits*/) { return true; }

// Of each register's four rows, the first vector gets both steps of two, and the second those of the others.
QUOLL_INLINE void arrange(I32& even_step, I32& odd_step) {
  const I32 a = even_step;
  const I32 b = odd_step;
  even_step = {vzip1q_u32(a.q0, b.q0), vzip1q_u32(a.q1, b.q1), vzip1q_u32(a.q2, b.q2),
               vzip1q_u32(a.q3, b.q3)};
  odd_step = {vzip2q_u32(a.q0, b.q0), vzip2q_u32(a.q1, b.q1), vzip2q_u32(a.q2, b.q2), vzip2q_u32(a.q3, b.q3)};
}

// A register of the sums is [2 rows of weights][2 of activations].
QUOLL_INLINE I32 multiply_pairs(I32 sum, I32 levels, int8x16_t codes) {
  return join(vusmmlaq_s32(as_i32(sum.q0), as_u8(levels.q0), codes),
              vusmmlaq_s32(as_i32(sum.q1), as_u8(levels.q1), codes),
              vusmmlaq_s32(as_i32(sum.q2), as_u8(levels.q2), codes),
              vusmmlaq_s32(as_i32(sum.q3), as_u8(levels.q3), codes));
}

// An odd row is paired with itself.
template <class Codes, size_t kSpanSteps, size_t kRows>
QUOLL_INLINE void dot_by_pairs(const uint8_t* codes, Table table, size_t first,
                               const Q8Group* const (&rows)[kRows], size_t group, I32 (&dots)[kRows]) {
  constexpr size_t kPairs = (kRows + 1) / 2;
  I32 sums[kPairs][2];
  int64x2_t sixteen[kPairs][2];
  QUOLL_UNROLL
  for (size_t i = 0; i < kSpanSteps; ++i) {
    const I32 levels = Codes::levels(codes, first + i, table);
    QUOLL_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      if (i % 4 == 0) {
        const size_t column = 4 * (first + i);
        const int64x2_t a = vreinterpretq_s64_s8(vld1q_s8(rows[2 * pair][group].codes + column));
        const int64x2_t b =
            vreinterpretq_s64_s8(vld1q_s8(rows[std::min(2 * pair + 1, kRows - 1)][group].codes + column));
        sixteen[pair][0] = vzip1q_s64(a, b);
        sixteen[pair][1] = vzip2q_s64(a, b);
      }
      I32& sum = sums[pair][i % 2];
      sum =
          multiply_pairs(i < 2 ? splat_bits(0) : sum, levels, vreinterpretq_s8_s64(sixteen[pair][i / 2 % 2]));
      pin(sum);
    }
  }
  if constexpr (kRows > 2) reload_memory();
  QUOLL_UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    const I32 a = sums[r / 2][0];
    const I32 b = sums[r / 2][1];
    dots[r] = r % 2 == 0 ? I32{vuzp1q_u32(a.q0, b.q0), vuzp1q_u32(a.q1, b.q1), vuzp1q_u32(a.q2, b.q2),
                               vuzp1q_u32(a.q3, b.q3)}
                         : I32{vuzp2q_u32(a.q0, b.q0), vuzp2q_u32(a.q1, b.q1), vuzp2q_u32(a.q2, b.q2),
                               vuzp2q_u32(a.q3, b.q3)};
  }
}

template <class Codes, size_t kSpanSteps, size_t kRows>
QUOLL_INLINE void dot_span(const uint8_t* codes, Table table, size_t first,
                           const Q8Group* const (&rows)[kRows], size_t group, I32 (&dots)[kRows]) {
  if constexpr (Codes::kStreamed) {
    QUOLL_UNROLL
    for (I32& dot : dots) dot = splat_bits(0);
    add_span<Codes, kSpanSteps, false>(codes, table, first, rows, group, dots);
  } else {
    dot_by_pairs<Codes, kSpanSteps>(codes, table, first, rows, group, dots);
  }
}
