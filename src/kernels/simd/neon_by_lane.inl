// Dot products that take each step's four activations from a lane of one register, for the targets with sdot
// or usdot. They define dot_4<lane>() first.

constexpr size_t kCodeBlock = 4;

template <int kLane>
QUOLL_INLINE I32 dot_lane(I32 sum, I32 levels, int8x16_t codes) {
  return join(dot_4<kLane>(sum.q0, levels.q0, codes), dot_4<kLane>(sum.q1, levels.q1, codes),
              dot_4<kLane>(sum.q2, levels.q2, codes), dot_4<kLane>(sum.q3, levels.q3, codes));
}

// Only for the probe, whose codes are the same in every lane.
QUOLL_INLINE I32 dot_add(I32 sum, I32 levels, I32 codes) { return dot_lane<0>(sum, levels, as_i8(codes.q0)); }

// Adds a span's products to `dots`. With kFlip, levels lose 128 first.
template <class Codes, size_t kSpanSteps, bool kFlip, size_t kRows>
QUOLL_INLINE void add_span(const uint8_t* codes, Table table, size_t first,
                           const Q8Group* const (&rows)[kRows], size_t group, I32 (&dots)[kRows]) {
  int8x16_t sixteen[kRows];
  QUOLL_UNROLL
  for (size_t i = 0; i < kSpanSteps; ++i) {
    const size_t step = first + i;
    // Loading a vector again for its other bits is cheaper than keeping it on the stack.
    if (kRows > 2 && Codes::kStreamed && Codes::kGroupBytes != 256) reload_memory();
    I32 levels = Codes::levels(codes, step, table);
    if constexpr (kFlip) levels = levels ^ splat_bits(0x80808080);
    QUOLL_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      if (i % 4 == 0) sixteen[r] = vld1q_s8(rows[r][group].codes + 4 * step);
      switch (i % 4) {
        case 0: dots[r] = dot_lane<0>(dots[r], levels, sixteen[r]); break;
        case 1: dots[r] = dot_lane<1>(dots[r], levels, sixteen[r]); break;
        case 2: dots[r] = dot_lane<2>(dots[r], levels, sixteen[r]); break;
        default: dots[r] = dot_lane<3>(dots[r], levels, sixteen[r]);
      }
      pin(dots[r]);
    }
  }
  if constexpr (kRows > 2) reload_memory();
}
