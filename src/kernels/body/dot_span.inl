// The integer part of a product with quantised weights. A target whose multiplier has another shape defines
// QUOLL_TARGET_HAS_DOT_SPAN, and the three functions itself.

// Expanded levels of widths that the target treats alike share their kernels.
constexpr unsigned kernel_bits(unsigned level_bits) { return kShortSums ? std::max(level_bits, 4U) : 8; }

// Whether expanded levels may be raised to any byte at no cost.
constexpr bool kTakesAnyByte = !kShortSums;

// Whether each two steps pass through the target's arrange() as they are expanded.
constexpr bool arranges(unsigned /*level_bits*/) { return false; }

// How many steps a partial sum holds exactly. To 16 bits, one adds at most 2 * 127 times the highest level,
// or 128 times it if the codes are paired.
template <class Codes>
constexpr size_t kStepsBeforeWidening = !kShortSums || Codes::kLevelBits <= 4 ? 8
                                        : kPaired<Codes> ? size_t{1} << (8 - Codes::kLevelBits)
                                                         : 4;

// The dot products of one span, which starts at step `first` of a group.
template <class Codes, size_t kSpanSteps, size_t kRows>
QUOLL_INLINE void dot_span(const uint8_t* codes, Table table, size_t first,
                           const GroupFor<Codes>* const (&rows)[kRows], size_t group, I32 (&dots)[kRows]) {
  constexpr size_t kRun = std::min(kSpanSteps, kStepsBeforeWidening<Codes>);
  I32 partials[kRows];
  QUOLL_UNROLL
  for (size_t i = 0; i < kSpanSteps; ++i) {
    const size_t step = first + i;
    I32 levels = Codes::levels(codes, step, table);
    if constexpr (kRows > 1) pin(levels);
    QUOLL_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const GroupFor<Codes>& x = rows[r][group];
      const I32 four = splat_bits(load_bytes<uint32_t>(x.codes + kStepCols * step));
      partials[r] = i % kRun == 0 ? dot_start(levels, four) : dot_add(partials[r], levels, four);
      pin(partials[r]);
      if (i % kRun != kRun - 1) continue;
      uint32_t factors = 0x00010001;
      if constexpr (kPaired<Codes>) factors = load_bytes<uint32_t>(x.factors[step / 4]);
      const I32 wide = widen(partials[r], splat_bits(factors));
      dots[r] = i < kRun ? wide : dots[r] + wide;
      if constexpr (kRun == 1) pin(dots[r]);
    }
  }
}
