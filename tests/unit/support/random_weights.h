#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "formats/encoding.h"

namespace quoll::test {

struct RandomWeights {
  std::vector<uint8_t> blocks, scales, biases;

  StoredBytes bytes() const { return {blocks.data(), scales.data(), biases.data()}; }
};

// `count` stored weights of any encoding, none larger than `largest`.
RandomWeights random_weights(const Encoding& encoding, size_t count, float largest, std::mt19937& random);

// Uniform between -largest and largest.
std::vector<float> random_floats(size_t count, float largest, std::mt19937& random);

}  // namespace quoll::test
