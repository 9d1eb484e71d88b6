#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace quoll {

struct ImageSize {
  size_t width = 0, height = 0;

  size_t pixels() const { return width * height; }
  bool operator==(const ImageSize&) const = default;
};

// Red, green and blue bytes, row by row from the top.
struct Image {
  ImageSize size;
  std::vector<uint8_t> rgb;
};

// The family's vision towers make one token of a square with this many pixels on a side.
constexpr size_t kCellPixels = 32;

}  // namespace quoll
