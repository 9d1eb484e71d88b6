// EXIF's eight orientations, by which cameras say how to turn and mirror what they stored.
#pragma once

#include <string_view>

#include "base/image.h"

namespace quoll {

// 1, which changes nothing, unless the data gives another.
int exif_orientation(std::string_view exif);

inline bool is_on_its_side(int orientation) { return orientation >= 5; }

// The size upright for one as stored, and also the other way round.
ImageSize oriented(ImageSize size, int orientation);

Image upright(Image stored, int orientation);

}  // namespace quoll
