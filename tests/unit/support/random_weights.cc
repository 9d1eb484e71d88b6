#include "support/random_weights.h"

#include <algorithm>
#include <cmath>

namespace quoll::test {
namespace {

// Random bytes are a valid block of every type; most only have scales of an absurd size.
RandomWeights random_block(const Encoding& encoding, float largest, std::mt19937& random) {
  RandomWeights block{std::vector<uint8_t>(encoding.block_bytes), std::vector<uint8_t>(encoding.scale_bytes),
                      std::vector<uint8_t>(encoding.bias_bytes)};
  std::vector<float> values(encoding.block_weights);
  for (;;) {
    for (auto* part : {&block.blocks, &block.scales, &block.biases})
      for (uint8_t& byte : *part) byte = static_cast<uint8_t>(random());
    encoding.decode(block.bytes(), values.size(), values.data());
    if (std::ranges::all_of(values, [&](float v) { return std::abs(v) <= largest; }) &&
        std::ranges::any_of(
            values, [&](float v) { return std::abs(v - (values.size() > 1 ? values[0] : 0)) > largest / 8; }))
      return block;
  }
}

}  // namespace

RandomWeights random_weights(const Encoding& encoding, size_t count, float largest, std::mt19937& random) {
  std::vector<RandomWeights> pool(encoding.is_float() ? 256 : 32);
  for (RandomWeights& block : pool) block = random_block(encoding, largest, random);
  RandomWeights all;
  for (size_t done = 0; done < count; done += encoding.block_weights) {
    const RandomWeights& block = pool[random() % pool.size()];
    all.blocks.insert(all.blocks.end(), block.blocks.begin(), block.blocks.end());
    all.scales.insert(all.scales.end(), block.scales.begin(), block.scales.end());
    all.biases.insert(all.biases.end(), block.biases.begin(), block.biases.end());
  }
  return all;
}

std::vector<float> random_floats(size_t count, float largest, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = largest * (static_cast<float>(random() >> 8) * 0x1p-23F - 1);
  return values;
}

}  // namespace quoll::test
