// The layout of weights in memory, the same on every instruction set.
//
// Sixteen rows make a tile, so that a SIMD lane is an output row and no sum is ever horizontal.
// A last, incomplete tile is filled with zero rows.
//
//   float tile      [cols][16 rows] values
//   quantised tile  panels of 256 columns, each a header and then its groups of 32 columns
//     header        [field][16 rows] of Panel::halves, then the same of Panel::bytes
//     group         8 steps; a step is [16 rows][4 columns] codes, one byte each when expanded.
//                   Codes of b bits take b vectors of 64 bytes: a plane of 2, 4 or 8 low bits, and
//                   for b = 3, 5 or 6 a plane of the rest. Steps fill a byte from its low end.
//   codebook tile   panels, each [16 rows] of the file's own block
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/units.h"
#include "formats/encoding.h"

namespace quoll {

constexpr size_t kTileRows = 16;
constexpr size_t kGroupCols = 32;

struct PackedMatrix {
  Encoding encoding;
  size_t rows = 0;
  size_t cols = 0;
  uint8_t* data = nullptr;  // borrowed

  size_t header_bytes(size_t panel_cols) const {
    return kTileRows * (2 * encoding.scheme.halves(panel_cols) + encoding.scheme.bytes(panel_cols));
  }
  size_t panel_bytes(size_t panel_cols) const {
    if (encoding.family != Family::kCodes)
      return kTileRows * (panel_cols / encoding.block_weights) * encoding.block_bytes;
    return header_bytes(panel_cols) + kTileRows * panel_cols * encoding.scheme.bits / 8;
  }
  size_t tile_bytes() const {
    const size_t rest = cols % kPanelCols;
    return cols / kPanelCols * panel_bytes(kPanelCols) + (rest > 0 ? panel_bytes(rest) : 0);
  }
  size_t tiles() const { return ceil_div(rows, kTileRows); }
  size_t bytes() const { return tiles() * tile_bytes(); }
};

// 32 activations rounded to 8 bits: value = scale * code.
struct Q8Group {
  int8_t codes[kGroupCols];
  float scale;
  float sum;           // of the rounded values; multiplies the weights' offset
  float half_sums[2];  // the same for each 16
};

}  // namespace quoll
