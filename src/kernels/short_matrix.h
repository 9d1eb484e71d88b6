// Matrices of 16-bit integers, for the vision tower. x86 multiplies them twice as fast as floats, and they
// lie about ten times nearer to the floats that they stand for than BF16 would.
//
// A row is cut into runs, each with a unit of its own that gives it a Euclidean length of under 2^15. No sum
// of the products of two runs can then overflow. The layout is the same on every instruction set:
//
//   matrix   [run][bundle of rows]; a last, incomplete bundle takes the room of a whole one
//   bundle   [row] units as floats, then [pair of columns][row][2] integers
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/units.h"

namespace quoll {

struct ShortMatrix {
  static constexpr size_t kTile = 16;  // rows in a bundle of which each is a SIMD lane
  static constexpr size_t kBand = 12;  // rows in a bundle of which each is spread over all lanes
  static constexpr size_t kLongestRun = 256;

  size_t rows = 0;
  size_t cols = 0;  // an even number, as is `run`
  size_t bundle_rows = kTile;
  size_t run = kLongestRun;
  uint8_t* data = nullptr;  // borrowed

  size_t bundles() const { return ceil_div(rows, bundle_rows); }
  size_t bytes() const { return bundles() * bundle_rows * (4 * ceil_div(cols, run) + 2 * cols); }

  // `col` is the first of a run.
  size_t run_length(size_t col) const { return std::min(run, cols - col); }
  size_t bundle_bytes(size_t col) const { return bundle_rows * (4 + 2 * run_length(col)); }
  uint8_t* bundle(size_t index, size_t col) const {
    return data + col / run * bundles() * bundle_bytes(0) + index * bundle_bytes(col);
  }
};

// One head's keys and values, for attention in which every query sees every position.
struct OpenHead {
  static constexpr size_t kSpan = 96;  // positions that are weighed at once
  static constexpr size_t kMaxDims = 132;
  static constexpr size_t kMaxQueries = 128;  // of one call

  // Both numbers are even. The memory is the caller's to give.
  OpenHead(size_t dims, size_t positions)
      : keys{positions, dims, ShortMatrix::kBand}, values{dims, positions, ShortMatrix::kBand, kSpan} {}

  ShortMatrix keys;    // a row for each position
  ShortMatrix values;  // a row for each dimension
};

}  // namespace quoll
