#pragma once

#include <cstddef>

#include "base/image.h"

namespace quoll {

// The size at which the family reads so many frames: whole cells, and between `least` and `most` pixels in
// all. `frames` is 1 for an image, and even for a video. Throws if one side is over 200 times the other.
ImageSize fitted_size(ImageSize size, size_t frames, size_t least, size_t most);

// Bicubic and antialiased, along the rows and then along the columns, as Pillow and torchvision do it.
// Each pass rounds, so an image that is yet to be turned by a quarter takes them in the other order.
Image resized(Image image, ImageSize size, bool columns_first = false);

}  // namespace quoll
