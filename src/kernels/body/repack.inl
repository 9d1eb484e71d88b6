// From a file's rows to tiles.

using TilePanels = Panel[kTileRows];

inline void write_header(const Scheme& scheme, const TilePanels& panels, size_t cols,
                         uint8_t* __restrict to) {
  const size_t halves = scheme.halves(cols);
  const size_t bytes = scheme.bytes(cols);
  for (size_t field = 0; field < halves; ++field, to += 2 * kTileRows) {
    QUOLL_UNROLL
    for (size_t row = 0; row < kTileRows; ++row) store_bytes(to + 2 * row, panels[row].halves[field]);
  }
  for (size_t field = 0; field < bytes; ++field, to += kTileRows) {
    QUOLL_UNROLL
    for (size_t row = 0; row < kTileRows; ++row) to[row] = panels[row].bytes[field];
  }
}

inline void interleave_codes(const TilePanels& panels, size_t groups, uint8_t* steps) {
  for (size_t group = 0; group < groups; ++group)
    interleave_group(reinterpret_cast<const uint8_t*>(panels) + group * kGroupCols, sizeof(Panel),
                     steps + group * kExpandedGroupBytes);
}

inline void repack_codes(const StoredBytes& from, size_t rows, const PackedMatrix& matrix, uint8_t* to) {
  const Encoding& encoding = matrix.encoding;
  const size_t bits = encoding.scheme.bits;
  const size_t low = low_plane_bits(bits);
  TilePanels panels = {};
  alignas(kVectorBytes) uint8_t steps[kPanelGroups][kExpandedGroupBytes];
  for (size_t first = 0; first < matrix.cols; first += kPanelCols) {
    const size_t cols = std::min(kPanelCols, matrix.cols - first);
    for (size_t row = 0; row < rows; ++row)
      encoding.unpack(encoding.advance(from, row * matrix.cols + first), cols, panels[row]);
    write_header(encoding.scheme, panels, cols, to);
    to += matrix.header_bytes(cols);
    interleave_codes(panels, cols / kGroupCols, reinterpret_cast<uint8_t*>(steps));
    for (size_t group = 0; group < cols / kGroupCols; ++group, to += bits * kVectorBytes) {
      write_plane(steps[group], 0, low, to);
      write_plane(steps[group], low, bits - low, to + low * kVectorBytes);
    }
  }
}

// Transposes rows of `cols` items, keeping the last kKept of each item's kItem bytes.
template <size_t kItem, size_t kKept>
void transpose_items(const uint8_t* from, size_t rows, size_t cols, uint8_t* to) {
  for (size_t first = 0; first < cols; first += kPanelCols)
    for (size_t row = 0; row < rows; ++row)
      for (size_t col = first; col < std::min(cols, first + kPanelCols); ++col)
        std::memcpy(to + (col * kTileRows + row) * kKept, from + (row * cols + col + 1) * kItem - kKept,
                    kKept);
}

inline void transpose_blocks(const uint8_t* from, size_t rows, size_t blocks, size_t bytes, uint8_t* to) {
  for (size_t row = 0; row < rows; ++row)
    for (size_t block = 0; block < blocks; ++block)
      std::memcpy(to + (block * kTileRows + row) * bytes, from + (row * blocks + block) * bytes, bytes);
}

void repack(const Encoding& stored, const StoredBytes& from, size_t rows, const PackedMatrix& matrix,
            size_t tile) {
  uint8_t* to = matrix.data + tile * matrix.tile_bytes();
  if (rows < kTileRows) std::memset(to, 0, matrix.tile_bytes());
  switch (matrix.encoding.family) {
    case Family::kCodes: return repack_codes(from, rows, matrix, to);
    case Family::kCodebook:
      return transpose_blocks(from.blocks, rows, matrix.cols / kPanelCols, stored.block_bytes, to);
    case Family::kF32: return transpose_items<4, 4>(from.blocks, rows, matrix.cols, to);
    case Family::kF16:
    case Family::kBF16:
      if (stored.family == Family::kF32) return transpose_items<4, 2>(from.blocks, rows, matrix.cols, to);
      return transpose_items<2, 2>(from.blocks, rows, matrix.cols, to);
  }
}
