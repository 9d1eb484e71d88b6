// Walking a matrix's tiles and panels, and choosing a kernel for each.

struct ExpandedPanel {
  alignas(kVectorBytes) uint8_t levels[kPanelGroups * kExpandedGroupBytes];
  Factors factors;
};

using ResolvedPanel = uint8_t[kPanelGroups * kResolvedGroupBytes];

// The packed codes of a panel: its own, or those that its indices resolve to in `room`.
inline const uint8_t* codes_of(const PackedMatrix& matrix, const uint8_t* panel, size_t cols,
                               ResolvedPanel& room) {
  const uint8_t* body = panel + matrix.header_bytes(cols);
  if (matrix.encoding.family == Family::kCodes) return body;
  resolve_indices(*matrix.encoding.codebook, body, room);
  return room;
}

inline void expand_panel(const PackedMatrix& matrix, Expander expand, const uint8_t* panel, size_t cols,
                         uint32_t raise, uint8_t* levels) {
  const Scheme& scheme = matrix.encoding.scheme;
  alignas(kVectorBytes) ResolvedPanel room;
  expand(codes_of(matrix, panel, cols, room), cols / kGroupCols, scheme.levels, raise, levels);
}

// For few rows and a codebook, where the look-ups are the limit.
inline void multiply_resolved(const PackedMatrix& matrix, const uint8_t* panel,
                              std::span<const Operand> operands, Sums* sums) {
  const Scheme& scheme = matrix.encoding.scheme;
  const CodeKernel kernel = code_kernels(matrix.encoding).direct[operands.size() - 1];
  const size_t panel_bytes = matrix.panel_bytes(kPanelCols);
  alignas(kVectorBytes) ResolvedPanel room;
  Factors factors;
  for (size_t r = 0; r < operands.size(); ++r) store(sums[r], splat(0.0F));
  for (size_t first = 0; first < matrix.cols; first += kPanelCols, panel += panel_bytes) {
    for (size_t line = 0; line < panel_bytes; line += kVectorBytes) prefetch(panel, panel_bytes + line);
    decode_factors(scheme, panel, kPanelCols, factors);
    kernel({codes_of(matrix, panel, kPanelCols, room), &factors, first / kGroupCols, kPanelGroups,
            scheme.zero / kSumFactor, scheme.levels},
           operands.data(), sums);
  }
}

// For few rows, where memory is the limit: `count` tiles, `stride` bytes apart, a group of each in turn.
inline void multiply_packed(const PackedMatrix& matrix, const uint8_t* first_tile, size_t count,
                            size_t stride, std::span<const Operand> operands, Sums* sums) {
  const CodeKernel kernel = code_kernels(matrix.encoding).direct[operands.size() - 1];
  const size_t panel_bytes = matrix.panel_bytes(kPanelCols);
  size_t header = matrix.header_bytes(kPanelCols);
  Factors factors[kStreams];
  for (size_t r = 0; r < count * operands.size(); ++r) store(sums[r], splat(0.0F));
  for (size_t first = 0; first < matrix.cols; first += kPanelCols) {
    const size_t cols = std::min(kPanelCols, matrix.cols - first);
    if (cols < kPanelCols) header = matrix.header_bytes(cols);
    const uint8_t* panel = first_tile + first / kPanelCols * panel_bytes;
    for (size_t i = 0; i < count; ++i) {
      for (size_t line = 0; line < header; line += kVectorBytes)
        prefetch(panel, i * stride + kPrefetchBytes + line);
      decode_factors(matrix.encoding.scheme, panel + i * stride, cols, factors[i]);
    }
    kernel({panel + header, factors, first / kGroupCols, cols / kGroupCols,
            matrix.encoding.scheme.zero / kSumFactor, matrix.encoding.scheme.levels, count, stride},
           operands.data(), sums);
  }
}

// For many rows, where arithmetic is the limit: each panel is expanded once and used for all of them.
inline void multiply_expanded(const PackedMatrix& matrix, const uint8_t* tile,
                              std::span<const Operand> operands, Sums* sums) {
  const CodeKernels& kernels = code_kernels(matrix.encoding);
  const size_t count = operands.size();
  const size_t panel_bytes = matrix.panel_bytes(kPanelCols);
  const size_t lines_per_block = ceil_div(panel_bytes / kVectorBytes + 1, ceil_div(count, kCodeBlock));
  const Scheme& scheme = matrix.encoding.scheme;
  const float raise = kTakesAnyByte && !scheme.has_offsets() ? kSumFactor - scheme.zero : 0;
  const size_t blocks = ceil_div(count, kCodeBlock);
  const size_t fewest = count / blocks, fuller = count % blocks;  // rows in a block; blocks with one more
  ExpandedPanel expanded;
  for (size_t r = 0; r < count; ++r) store(sums[r], splat(0.0F));
  for (size_t first = 0; first < matrix.cols; first += kPanelCols) {
    const size_t cols = std::min(kPanelCols, matrix.cols - first);
    const uint8_t* panel = tile + first / kPanelCols * panel_bytes;
    decode_factors(scheme, panel, cols, expanded.factors);
    expand_panel(matrix, kernels.expand, panel, cols, static_cast<uint32_t>(raise), expanded.levels);
    const Panels panels{expanded.levels, &expanded.factors, first / kGroupCols, cols / kGroupCols,
                        (scheme.zero + raise) / kSumFactor};
    size_t ahead = panel_bytes;  // the next panel is fetched bit by bit, while this one is in use
    for (size_t block = 0, r = 0; block < blocks; ++block) {
      const size_t rows = fewest + (block < fuller ? 1 : 0);
      for (size_t line = 0; line < lines_per_block; ++line, ahead += kVectorBytes) prefetch(panel, ahead);
      kernels.expanded[rows - 1](panels, &operands[r], sums + r);
      r += rows;
    }
  }
}

inline void multiply_floats(const PackedMatrix& matrix, const uint8_t* tile,
                            std::span<const Operand> operands, Sums* sums) {
  for (size_t first = 0, count = 0; first < operands.size(); first += count) {
    count = next_block(operands.size() - first, kFloatBlock);
    const float* rows[kFloatBlock];
    float* out[kFloatBlock];
    for (size_t r = 0; r < count; ++r) {
      rows[r] = operands[first + r].values;
      out[r] = sums[first + r];
    }
    float_kernel(matrix.encoding.family, count)(tile, matrix.cols, rows, out, 0);
  }
}

inline void deliver(const Sums* sums, std::span<const Operand> operands, size_t tile, Sink sink) {
  for (size_t r = 0; r < operands.size(); ++r) {
    float* out = operands[r].out + tile * kTileRows;
    const F32 product = load(sums[r]);
    store(out, sink == Sink::kStore ? product : fma(product, splat(operands[r].weight), load(out)));
  }
}

void multiply(const PackedMatrix& matrix, size_t first_tile, size_t tiles, std::span<const Operand> operands,
              Sink sink) {
  const size_t tile_bytes = matrix.tile_bytes();
  const uint8_t* weights = matrix.data + first_tile * tile_bytes;
  alignas(kVectorBytes) Sums sums[kMaxOperands];
  if (matrix.encoding.family == Family::kCodes && operands.size() <= kDirectRows) {
    const size_t length = ceil_div(tiles, kStreams);  // of a stream, in tiles
    for (size_t line = 0; line < kPrefetchBytes; line += kVectorBytes)
      for (size_t tile = 0; tile < tiles; tile += length) prefetch(weights, tile * tile_bytes + line);
    for (size_t tile = 0; tile < length; ++tile) {
      const size_t streams = ceil_div(tiles - tile, length);
      multiply_packed(matrix, weights + tile * tile_bytes, streams, length * tile_bytes, operands, sums);
      for (size_t i = 0; i < streams; ++i)
        deliver(sums + i * operands.size(), operands, tile + i * length, sink);
    }
    return;
  }
  const auto multiply_tile = matrix.encoding.is_float()       ? multiply_floats
                             : operands.size() <= kDirectRows ? multiply_resolved
                                                              : multiply_expanded;
  for (size_t tile = 0; tile < tiles; ++tile) {
    for (const Operand& operand : operands) prefetch(operand.out, tile * kVectorBytes);
    multiply_tile(matrix, weights + tile * tile_bytes, operands, sums);
    deliver(sums, operands, tile, sink);
  }
}

void decode_row(const PackedMatrix& matrix, size_t row, float* out) {
  const Encoding& encoding = matrix.encoding;
  const uint8_t* tile = matrix.data + row / kTileRows * matrix.tile_bytes();
  const size_t lane = row % kTileRows;
  if (encoding.is_float()) {
    for (size_t col = 0; col < matrix.cols; ++col)
      encoding.decode({tile + (col * kTileRows + lane) * encoding.block_bytes}, 1, out + col);
    return;
  }
  const CodeKernels& kernels = code_kernels(encoding);
  const size_t span = std::min<size_t>(encoding.scheme.span, kGroupCols);
  ExpandedPanel panel;
  for (size_t first = 0; first < matrix.cols; first += kPanelCols) {
    const size_t cols = std::min(kPanelCols, matrix.cols - first);
    const uint8_t* from = tile + first / kPanelCols * matrix.panel_bytes(kPanelCols);
    expand_panel(matrix, kernels.expand_in_order, from, cols, 0, panel.levels);
    decode_factors(encoding.scheme, from, cols, panel.factors, 1);
    for (size_t col = 0; col < cols; ++col) {
      const uint8_t* at = panel.levels + col / kGroupCols * kExpandedGroupBytes +
                          col % kGroupCols / kStepCols * kVectorBytes + lane * kStepCols + col % kStepCols;
      const float scale = panel.factors.scales[col / span][lane];
      const float offset = encoding.scheme.has_offsets() ? panel.factors.offsets[col / span][lane]
                                                         : scale * -encoding.scheme.zero;
      out[first + col] = static_cast<float>(double{scale} * *at + offset);
    }
  }
}
