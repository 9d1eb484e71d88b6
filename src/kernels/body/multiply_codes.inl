// A panel of quantised weights times 8-bit rows.
//
// For each span of 16 or 32 columns in turn, and whatever the number of rows:
//     sum += (dot * weights' scale + sum of the codes * weights' offset) * activations' scale
// or, where a scheme has no offsets,
//     sum += (dot - sum of the codes * the level of 0) * (weights' scale * activations' scale)
// The dot product is an exact integer, and so is that difference, however the levels were raised.

using Sums = float[kTileRows];

// Panels that span the same columns of one or more tiles. Their sums are [panel][row].
struct Panels {
  const uint8_t* codes;
  const Factors* factors;  // one for each
  size_t first_group, groups;
  float zero;  // the level of 0 over kSumFactor; 0 if the factors have offsets
  const Levels* levels = nullptr;
  size_t count = 1;   // more only for packed codes
  size_t stride = 0;  // from one's codes to the next's
};

using CodeKernel = void (*)(const Panels& panels, const Operand* operands, Sums* sums);

// A row's sum is in memory, or in a register for as long as a panel lasts.
QUOLL_INLINE void add_product(Sums& sum, F32 a, F32 b) { store(sum, fma(a, b, load(sum))); }
QUOLL_INLINE void add_product(F32& sum, F32 a, F32 b) { sum = fma(a, b, sum); }

enum class Offset { kStored, kOfAnyLevel, kOf128 };

template <Offset kOffset, class Codes, size_t kSpan, size_t kRows, class Sum>
QUOLL_INLINE void multiply_group(const uint8_t* codes, Table table, const Factors& factors, float zero,
                                 const GroupFor<Codes>* const (&rows)[kRows], size_t group, Sum* sums) {
  constexpr size_t kSpans = kGroupCols / kSpan;
  if constexpr (Codes::kStreamed) {
    QUOLL_UNROLL
    for (size_t line = 0; line < Codes::kGroupBytes; line += kVectorBytes)
      prefetch(codes, kPrefetchBytes + line);
  }
  QUOLL_UNROLL
  for (size_t span = 0; span < kSpans; ++span) {
    I32 dots[kRows];
    dot_span<Codes, kSteps / kSpans>(codes, table, span * kSteps / kSpans, rows, group, dots);
    const F32 scales = load(factors.scales[kSpans * group + span]);
    const F32 offsets =
        kOffset == Offset::kStored ? load(factors.offsets[kSpans * group + span]) : splat(-zero);
    QUOLL_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const Q8Group& x = rows[r][group];
      const F32 dot = to_float(dots[r]), total = splat(kSpans == 1 ? x.sum : x.half_sums[span]);
      if constexpr (kOffset == Offset::kStored)
        add_product(sums[r], fma(offsets, total, dot * scales), splat(x.scale));
      else
        add_product(sums[r], kOffset == Offset::kOf128 ? dot - total : fma(offsets, total, dot),
                    scales * splat(x.scale));
    }
  }
}

template <Offset kOffset, class Codes, size_t kSpan, size_t kRows>
QUOLL_INLINE void multiply_groups(const Panels& given, const Operand* operands, Sums* sums) {
  const Panels panels = given;  // a copy, which stores to the sums cannot alias
  const Table table = table_of(panels.levels);
  const GroupFor<Codes>* rows[kRows];
  QUOLL_UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    if constexpr (kPaired<Codes>)
      rows[r] = operands[r].paired + panels.first_group;
    else
      rows[r] = operands[r].codes + panels.first_group;
  }
  if constexpr (!Codes::kStreamed && kSumsInRegisters) {
    F32 held[kRows];
    QUOLL_UNROLL
    for (size_t r = 0; r < kRows; ++r) held[r] = load(sums[r]);
    for (size_t group = 0; group < panels.groups; ++group)
      multiply_group<kOffset, Codes, kSpan>(panels.codes + group * Codes::kGroupBytes, table, *panels.factors,
                                            panels.zero, rows, group, held);
    QUOLL_UNROLL
    for (size_t r = 0; r < kRows; ++r) store(sums[r], held[r]);
  } else {
    for (size_t group = 0; group < panels.groups; ++group)
      for (size_t i = 0; i < (Codes::kStreamed ? panels.count : 1); ++i)
        multiply_group<kOffset, Codes, kSpan>(panels.codes + i * panels.stride + group * Codes::kGroupBytes,
                                              table, panels.factors[i], panels.zero, rows, group,
                                              sums + i * kRows);
  }
}

// AMD's CPUs subtract on units of their own, beside those that multiply. Types with a table have no offsets.
template <class Codes, size_t kSpan, size_t kRows>
void multiply_panels(const Panels& panels, const Operand* operands, Sums* sums) {
  constexpr bool kIsOf128 = Codes::kLevelBits == 8 && (Codes::kStreamed || kTakesAnyByte || kShortSums);
  if constexpr (Codes::kGroupBytes >= Codes::kLevelBits * kVectorBytes)
    if (panels.zero == 0)
      return multiply_groups<Offset::kStored, Codes, kSpan, kRows>(panels, operands, sums);
  multiply_groups<kIsOf128 ? Offset::kOf128 : Offset::kOfAnyLevel, Codes, kSpan, kRows>(panels, operands,
                                                                                        sums);
}

// Up to this many rows are multiplied with the packed codes. For more, a panel is expanded first.
constexpr size_t kDirectRows = std::min<size_t>(kCodeBlock, 4);

using Expander = void (*)(const uint8_t* from, size_t groups, const Levels* levels, uint32_t raise,
                          uint8_t* to);

// The kernels for one kind of codes. Arrays are indexed by the number of rows, less one.
struct CodeKernels {
  std::array<CodeKernel, kDirectRows> direct;
  Expander expand, expand_in_order;  // the first for the kernels below
  std::array<CodeKernel, kCodeBlock> expanded;
};

template <class Codes, size_t kSpan, size_t... kIndex>
constexpr std::array<CodeKernel, sizeof...(kIndex)> panel_kernels(std::index_sequence<kIndex...> /*sizes*/) {
  return {multiply_panels<Codes, kSpan, kIndex + 1>...};
}

template <size_t kSpan, unsigned kBits, unsigned kLevelBits = kBits,
          class Codes = PackedCodes<kBits, kLevelBits>>
constexpr CodeKernels kPackedKernels = {
    panel_kernels<Codes, kSpan>(std::make_index_sequence<kDirectRows>()),
    expand_codes<Codes, arranges(kLevelBits), (kTakesAnyByte && kLevelBits < 8)>, expand_codes<Codes>,
    panel_kernels<ExpandedCodes<kernel_bits(kLevelBits)>, kSpan>(std::make_index_sequence<kCodeBlock>())};

template <unsigned kBits, unsigned kLevelBits = kBits>
const CodeKernels& for_span(size_t span) {
  return span == 16 ? kPackedKernels<16, kBits, kLevelBits> : kPackedKernels<32, kBits, kLevelBits>;
}

// Only the combinations that some file type has are compiled. Indices resolve to codes of four bits.
inline const CodeKernels& code_kernels(const Encoding& encoding) {
  const Scheme& scheme = encoding.scheme;
  if (scheme.levels != nullptr) {
    if (scheme.bits == 3 && encoding.family == Family::kCodes)
      return scheme.levels->bits == 5 ? for_span<3, 5>(scheme.span) : for_span<3, 7>(scheme.span);
    switch (scheme.levels->bits) {
      case 5: return for_span<4, 5>(scheme.span);
      case 6: return kPackedKernels<32, 4, 6>;
      case 7: return for_span<4, 7>(scheme.span);
      default: return kPackedKernels<32, 4, 8>;
    }
  }
  switch (scheme.bits) {
    case 2: return for_span<2>(scheme.span);
    case 3: return for_span<3>(scheme.span);
    case 4: return kPackedKernels<32, 4>;
    case 5: return kPackedKernels<32, 5>;
    case 6: return for_span<6>(scheme.span);
    default: return kPackedKernels<32, 8>;
  }
}
