// For multipliers that take only signed bytes. Levels of eight bits are multiplied less 128, and their sums
// start at 128 times that of the activations, which keeps them exact. The target defines add_span() and
// times_128_summed() first.

constexpr bool arranges(unsigned level_bits) { return level_bits == 8; }

QUOLL_INLINE void arrange(I32& even_step, I32& odd_step) {
  even_step = even_step ^ splat_bits(0x80808080);
  odd_step = odd_step ^ splat_bits(0x80808080);
}

template <class Codes, size_t kSpanSteps, size_t kRows>
QUOLL_INLINE void dot_span(const uint8_t* codes, Table table, size_t first,
                           const Q8Group* const (&rows)[kRows], size_t group, I32 (&dots)[kRows]) {
  constexpr bool kWide = Codes::kLevelBits == 8;
  QUOLL_UNROLL
  for (size_t r = 0; r < kRows; ++r)
    dots[r] = kWide ? times_128_summed<4 * kSpanSteps>(rows[r][group].codes + 4 * first) : splat_bits(0);
  add_span<Codes, kSpanSteps, (kWide && Codes::kStreamed)>(codes, table, first, rows, group, dots);
}
