#include "media/orientation.h"

#include <algorithm>

namespace quoll {

int exif_orientation(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112, kEntryBytes = 12;
  if (exif.starts_with("Exif") && exif.size() >= 6) exif.remove_prefix(6);
  const bool is_little_endian = exif.starts_with("II");
  const auto number = [&](size_t at, size_t bytes) {
    size_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(exif[at + (is_little_endian ? bytes - 1 - i : i)]);
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes, value = number(entry + 8, 2);
    if (number(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

ImageSize oriented(ImageSize size, int orientation) {
  return is_on_its_side(orientation) ? ImageSize{size.height, size.width} : size;
}

Image upright(Image stored, int orientation) {
  if (orientation == 1) return stored;
  const bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [width, height] = stored.size;
  Image turned{oriented(stored.size, orientation), std::vector<uint8_t>(stored.rgb.size())};
  for (size_t y = 0; y < height; ++y) {
    for (size_t x = 0; x < width; ++x) {
      const size_t from = (from_bottom ? height - 1 - y : y) * width + (from_right ? width - 1 - x : x);
      std::copy_n(&stored.rgb[3 * from], 3,
                  &turned.rgb[3 * (is_on_its_side(orientation) ? x * height + y : y * width + x)]);
    }
  }
  return turned;
}

}  // namespace quoll
