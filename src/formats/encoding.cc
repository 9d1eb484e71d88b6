#include "formats/encoding.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/half.h"

namespace quoll {
namespace {

struct Affine {
  float scale, offset;
};

float from_e4m3(uint8_t bits) {
  const int exponent = (bits >> 3) & 15;
  const int mantissa = (bits & 7) + (exponent > 0 ? 8 : 0);
  const float magnitude = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - 10);
  return bits >= 128 ? -magnitude : magnitude;
}

Affine affine_of(const Scheme& scheme, const Panel& panel, size_t i) {
  const uint16_t* h = panel.halves;
  const uint8_t* b = panel.bytes;
  const auto centred = [&](float scale) {
    return Affine{scale * scheme.unit, scale * scheme.unit * -scheme.zero};
  };
  const auto factored = [&](int scale, int offset) {
    return Affine{from_f16(h[0]) * static_cast<float>(scale), -from_f16(h[1]) * static_cast<float>(offset)};
  };
  switch (scheme.scales) {
    case Scales::kHalf: return centred(from_f16(h[i]));
    case Scales::kSignedByte: return centred(from_f16(h[0]) * static_cast<float>(static_cast<int8_t>(b[i])));
    case Scales::kOddNibble:
      return centred(from_f16(h[0]) * static_cast<float>(1 + 2 * ((b[i / 2] >> (4 * (i % 2))) & 15)));
    case Scales::kExponent: return centred(std::ldexp(1.0F, b[i] - 127));
    case Scales::kE4M3: return centred(from_e4m3(b[i]));
    case Scales::kHalfPair: return {from_f16(h[2 * i]), from_f16(h[2 * i + 1])};
    case Scales::kBrainPair: return {from_bf16(h[2 * i]), from_bf16(h[2 * i + 1])};
    case Scales::kFloatPair: return {load_bytes<float>(h + 4 * i), load_bytes<float>(h + 4 * i + 2)};
    case Scales::kNibblePair: return factored(b[i] & 15, b[i] >> 4);
    case Scales::kSixBitPair:
      if (i < 4) return factored(b[i] & 63, b[i + 4] & 63);
      return factored((b[i + 4] & 15) | (b[i - 4] >> 6 << 4), (b[i + 4] >> 4) | (b[i] >> 6 << 4));
  }
  return {};
}

uint8_t code_at(const Codebook* codebook, const Panel& panel, size_t col) {
  if (codebook == nullptr) return panel.codes[col];
  const size_t i = col % 32;
  const auto group = load_bytes<CodebookGroup>(panel.codes + col - i);
  const size_t slot = i / codebook->entry_weights;
  const uint32_t top = (group.tops >> (slot * codebook->top_bits)) & ((1U << codebook->top_bits) - 1);
  const uint32_t entry = codebook->entries[group.indices[slot] | top << 8];
  const size_t within = i % codebook->entry_weights;
  return ((entry >> (8 * (within % 4) + 4 * (within / 4))) & 15) | ((group.signs >> i) & 1);
}

constexpr size_t kMinSpan = 16;

// Of a fixed length, so that it is vectorised: the output head is decoded whole at start-up.
void apply(Affine affine, const uint8_t* __restrict levels, float* __restrict out) {
  for (size_t i = 0; i < kMinSpan; ++i)
    out[i] = static_cast<float>(double{affine.scale} * levels[i] + affine.offset);
}

float float_at(Family family, const uint8_t* values, size_t i) {
  if (family == Family::kF32) return load_bytes<float>(values + 4 * i);
  const auto bits = load_bytes<uint16_t>(values + 2 * i);
  return family == Family::kF16 ? from_f16(bits) : from_bf16(bits);
}

}  // namespace

void Encoding::unpack(StoredBytes from, size_t cols, Panel& panel) const {
  for (size_t index = 0; index * block_weights < cols; ++index) {
    unpack_block(from, index, scheme, panel);
    from = {from.blocks + block_bytes, from.scales + scale_bytes, from.biases + bias_bytes};
  }
}

uint8_t Encoding::level_at(const Panel& panel, size_t col) const {
  const uint8_t code = code_at(codebook, panel, col);
  return scheme.levels != nullptr ? scheme.levels->of[code] : code;
}

void Encoding::decode(const StoredBytes& from, size_t count, float* out) const {
  if (is_float()) {
    for (size_t i = 0; i < count; ++i) out[i] = float_at(family, from.blocks, i);
    return;
  }
  for (size_t first = 0; first < count; first += kPanelCols) {
    const size_t cols = std::min(kPanelCols, count - first);
    Panel panel{};
    unpack(advance(from, first), cols, panel);
    if (scheme.levels != nullptr || codebook != nullptr) {
      const Panel coded = panel;
      for (size_t i = 0; i < cols; ++i) panel.codes[i] = level_at(coded, i);
    }
    for (size_t start = 0, span = 0; start < cols; start += scheme.span, ++span) {
      const Affine affine = affine_of(scheme, panel, span);
      for (size_t at = start; at < std::min(cols, start + scheme.span); at += kMinSpan)
        apply(affine, panel.codes + at, out + first + at);
    }
  }
}

}  // namespace quoll
