// A panel of quantised weights times 8-bit rows.
//
// For each span of 16 or 32 columns in turn, and whatever the number of rows:
//     sum += exact integer dot product * (weights' scale * activations' scale)
//     sum += weights' offset * sum of the activations

using Sums = float[kTileRows];

// Panels that span the same columns of one or more tiles. Their sums are [panel][row].
struct Panels {
  const uint8_t* codes;
  const Factors* factors;  // one for each
  size_t first_group, groups;
  const Levels* levels = nullptr;
  size_t count = 1;   // more only for packed codes
  size_t stride = 0;  // from one's codes to the next's
};

using CodeKernel = void (*)(const Panels& panels, const Operand* operands, Sums* sums);

template <class Codes, size_t kSpan, size_t kRows>
QUOLL_INLINE void multiply_group(const uint8_t* codes, Table table, const Factors& factors,
                                 const GroupFor<Codes>* const (&rows)[kRows], size_t group, Sums* sums) {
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
    const F32 offsets = load(factors.offsets[kSpans * group + span]);
    QUOLL_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const Q8Group& x = rows[r][group];
      const F32 sum = fma(to_float(dots[r]), scales * splat(x.scale), load(sums[r]));
      store(sums[r], fma(offsets, splat(kSpans == 1 ? x.sum : x.half_sums[span]), sum));
    }
  }
}

template <class Codes, size_t kSpan, size_t kRows>
void multiply_panels(const Panels& given, const Operand* operands, Sums* sums) {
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
  for (size_t group = 0; group < panels.groups; ++group)
    for (size_t i = 0; i < (Codes::kStreamed ? panels.count : 1); ++i)
      multiply_group<Codes, kSpan>(panels.codes + i * panels.stride + group * Codes::kGroupBytes, table,
                                   panels.factors[i], rows, group, sums + i * kRows);
}

// Up to this many rows are multiplied with the packed codes. For more, a panel is expanded first.
constexpr size_t kDirectRows = std::min<size_t>(kCodeBlock, 4);

using Expander = void (*)(const uint8_t* from, size_t groups, const Levels* levels, uint8_t* to);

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
    expand_codes<Codes, arranges(kLevelBits)>, expand_codes<Codes>,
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
