// Walking a matrix's tiles and panels, and choosing a kernel for each.

struct ExpandedPanel {
  alignas(kVectorBytes) uint8_t levels[2 * kPanelGroups * kExpandedGroupBytes];
  Factors factors;
};

inline void expand_panel(const PackedMatrix& matrix, const CodeKernels& kernels, const uint8_t* panel,
                         size_t cols, ExpandedPanel& out) {
  const Encoding& encoding = matrix.encoding;
  if (encoding.family == Family::kCodes) {
    decode_factors(encoding.scheme, panel, cols, out.factors);
    kernels.expand(panel + matrix.header_bytes(cols), cols / kGroupCols, out.levels);
    return;
  }
  TilePanels panels;
  for (size_t row = 0; row < kTileRows; ++row, panel += encoding.block_bytes) {
    prefetch(panel, kPrefetchBytes);
    prefetch(panel, kPrefetchBytes + kVectorBytes);
    encoding.unpack_block({panel}, 0, encoding.scheme, panels[row]);
  }
  uint8_t header[kTileRows * (sizeof(Panel) - kPanelCols)];
  write_header(encoding.scheme, panels, cols, header);
  decode_factors(encoding.scheme, header, cols, out.factors);
  interleave_codes(panels, kPanelGroups, out.levels);
}

inline void multiply_code_tile(const PackedMatrix& matrix, const uint8_t* panel,
                               std::span<const Operand> operands, Sums* sums) {
  const CodeKernels& kernels = code_kernels(matrix.encoding);
  const size_t count = operands.size();
  const size_t panel_bytes = matrix.panel_bytes(kPanelCols);
  const size_t full_header = matrix.header_bytes(kPanelCols);
  const size_t lines_per_block = ceil_div(panel_bytes / kVectorBytes + 1, ceil_div(count, kCodeBlock));
  ExpandedPanel expanded;
  for (size_t r = 0; r < count; ++r) store(sums[r], splat(0.0F));
  for (size_t first = 0; first < matrix.cols; first += kPanelCols) {
    const size_t cols = std::min(kPanelCols, matrix.cols - first);
    const size_t first_group = first / kGroupCols;
    const size_t groups = cols / kGroupCols;
    if (first > 0) panel += panel_bytes;
    if (count <= kDirectRows && kernels.expand != nullptr) {
      const size_t header = cols == kPanelCols ? full_header : matrix.header_bytes(cols);
      for (size_t line = 0; line < header; line += kVectorBytes) prefetch(panel, kPrefetchBytes + line);
      decode_factors(matrix.encoding.scheme, panel, cols, expanded.factors);
      kernels.direct[count - 1](panel + header, expanded.factors, first_group, groups, operands.data(), sums);
      continue;
    }
    expand_panel(matrix, kernels, panel, cols, expanded);
    size_t ahead = panel_bytes;  // the next panel is fetched bit by bit, while this one is in use
    for (size_t r = 0; r < count; r += kCodeBlock) {
      for (size_t line = 0; line < lines_per_block; ++line, ahead += kVectorBytes) prefetch(panel, ahead);
      kernels.expanded[std::min(kCodeBlock, count - r) - 1](expanded.levels, expanded.factors, first_group,
                                                            groups, &operands[r], sums + r);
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

void multiply(const PackedMatrix& matrix, size_t first_tile, size_t tiles, std::span<const Operand> operands,
              Sink sink) {
  const size_t tile_bytes = matrix.tile_bytes();
  alignas(kVectorBytes) Sums sums[kMaxOperands];
  for (size_t tile = 0; tile < tiles; ++tile) {
    const uint8_t* weights = matrix.data + (first_tile + tile) * tile_bytes;
    (matrix.encoding.is_float() ? multiply_floats : multiply_code_tile)(matrix, weights, operands, sums);
    for (size_t r = 0; r < operands.size(); ++r) {
      float* out = operands[r].out + tile * kTileRows;
      const F32 product = load(sums[r]);
      store(out, sink == Sink::kStore ? product : fma(product, splat(operands[r].weight), load(out)));
    }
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
    expand_panel(matrix, kernels, tile + first / kPanelCols * matrix.panel_bytes(kPanelCols), cols, panel);
    for (size_t col = 0; col < cols; ++col) {
      const uint8_t* at = panel.levels + col / kGroupCols * kernels.planes * kExpandedGroupBytes +
                          col % kGroupCols / kStepCols * kVectorBytes + lane * kStepCols + col % kStepCols;
      const double level = at[0] + (kernels.planes == 2 ? 16 * at[kExpandedGroupBytes] : 0);
      out[first + col] = static_cast<float>(panel.factors.scales[col / span][lane] * level +
                                            panel.factors.offsets[col / span][lane]);
    }
  }
}
