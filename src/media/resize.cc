#include "media/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace quoll {
namespace {

constexpr size_t kLongestRatio = 200;

double cubic(double x) {
  x = std::abs(x);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

// The inputs of one output.
struct Taps {
  size_t first;
  std::vector<float> weights;
};

std::vector<Taps> taps_for(size_t inputs, size_t outputs) {
  const double step = static_cast<double>(inputs) / static_cast<double>(outputs),
               stretch = std::max(step, 1.0);
  std::vector<Taps> all;
  for (size_t i = 0; i < outputs; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * step;
    const auto first = static_cast<size_t>(std::max(0.0, std::round(centre - 2 * stretch)));
    const size_t end = std::min(inputs, static_cast<size_t>(std::round(centre + 2 * stretch)));
    std::vector<float> weights;
    for (size_t k = first; k < end; ++k)
      weights.push_back(static_cast<float>(cubic((static_cast<double>(k) + 0.5 - centre) / stretch)));
    const float sum = std::accumulate(weights.begin(), weights.end(), 0.0F);
    for (float& weight : weights) weight /= sum;
    all.push_back({first, std::move(weights)});
  }
  return all;
}

// Sums start at a half, so that cutting them off rounds.
uint8_t to_byte(float sum) { return static_cast<uint8_t>(std::clamp(static_cast<int>(sum), 0, 255)); }

// In place, since a photograph may take hundreds of megabytes.
void resize_rows(Image& image, size_t width) {
  const size_t old_width = image.size.width, height = image.size.height;
  const std::vector<Taps> all = taps_for(old_width, width);
  image.rgb.resize(3 * std::max(old_width, width) * height);
  std::vector<float> row(3 * old_width + 1);
  for (size_t i = 0; i < height; ++i) {
    const size_t y = width > old_width ? height - 1 - i : i;
    std::copy_n(&image.rgb[3 * y * old_width], 3 * old_width, row.begin());
    uint8_t* out = &image.rgb[3 * y * width];
    for (const Taps& taps : all) {
      float sums[4] = {0.5F, 0.5F, 0.5F, 0.5F};  // the fourth only fills a vector
      const float* in = &row[3 * taps.first];
      for (const float weight : taps.weights) {
        for (size_t c = 0; c < 4; ++c) sums[c] += weight * in[c];
        in += 3;
      }
      out = std::transform(sums, sums + 3, out, to_byte);
    }
  }
  image.size.width = width;
}

Image resize_columns(const Image& image, size_t height) {
  const size_t row_bytes = 3 * image.size.width;
  Image result{{image.size.width, height}, std::vector<uint8_t>(row_bytes * height)};
  uint8_t* out = result.rgb.data();
  std::vector<float> sums;
  for (const Taps& taps : taps_for(image.size.height, height)) {
    sums.assign(row_bytes, 0.5F);
    const uint8_t* in = &image.rgb[taps.first * row_bytes];
    for (const float weight : taps.weights) {
      for (size_t i = 0; i < row_bytes; ++i) sums[i] += weight * in[i];
      in += row_bytes;
    }
    out = std::transform(sums.begin(), sums.end(), out, to_byte);
  }
  return result;
}

}  // namespace

// Rounding decides some sizes, so the steps are those of the published processor, in its order.
ImageSize fitted_size(ImageSize size, size_t frames, size_t least, size_t most) {
  if (std::max(size.width, size.height) > kLongestRatio * std::min(size.width, size.height))
    throw Error(Code::kInvalidInput,
                "has {} by {} pixels, and the model reads no side over {} times the other. Crop it.",
                size.width, size.height, kLongestRatio);
  constexpr double kCell = kCellPixels;
  if (const size_t shorter = std::min(size.width, size.height); frames > 1 && shorter < kCellPixels)
    for (size_t* side : {&size.width, &size.height})
      *side = static_cast<size_t>(static_cast<double>(*side) * (kCell / static_cast<double>(shorter)));
  const auto each_side = [&](const auto& cells) {
    return ImageSize{kCellPixels * static_cast<size_t>(cells(static_cast<double>(size.width))),
                     kCellPixels * static_cast<size_t>(cells(static_cast<double>(size.height)))};
  };
  const auto volume = static_cast<double>(frames * size.pixels());
  const ImageSize rounded = each_side([&](double side) { return std::nearbyint(side / kCell); });
  if (frames * rounded.pixels() > most) {
    const double shrink = std::sqrt(volume / static_cast<double>(most));
    return each_side([&](double side) { return std::max(1.0, std::floor(side / shrink / kCell)); });
  }
  if (frames * rounded.pixels() >= least) return rounded;
  const double grow = std::sqrt(static_cast<double>(least) / volume);
  return each_side([&](double side) { return std::ceil(side * grow / kCell); });
}

Image resized(Image image, ImageSize size, bool columns_first) {
  if (columns_first) image = resize_columns(image, size.height);
  if (image.size.width != size.width) resize_rows(image, size.width);
  return resize_columns(image, size.height);
}

}  // namespace quoll
