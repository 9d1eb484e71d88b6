// Conversions for the two 16-bit float formats, one value at a time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace quoll {

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Rounds to nearest, ties to even.
inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

inline float from_f16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude < 0x400)  // subnormal
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  const uint32_t rebias = magnitude >= 0x7C00 ? 224 : 112;  // infinity and NaN keep the top exponent
  return std::bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
}

// Rounds to nearest, ties to even. The result is always finite: larger values become ±65504.
inline uint16_t to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t magnitude = std::min(bits & 0x7FFFFFFF, std::bit_cast<uint32_t>(65504.0F));
  if (magnitude < std::bit_cast<uint32_t>(0x1p-14F))  // adding 0.5 rounds to a multiple of 2^-24
    return static_cast<uint16_t>(sign |
                                 (std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) & 0x7FF));
  return static_cast<uint16_t>(sign | ((magnitude + 0xFFF + ((magnitude >> 13) & 1) - (112U << 23)) >> 13));
}

}  // namespace quoll
