// MLX stores a row's codes as one little-endian stream of bits. A block here is one of its groups.
#include "formats/mlx_types.h"

#include <cstring>

#include "base/bytes.h"

namespace quoll {
namespace {

// Moves the upper half of each field of 2 * kCodes codes up to a field of its own, kCodes bytes on.
template <unsigned kBits, unsigned kCodes>
uint64_t split_fields(uint64_t fields) {
  constexpr uint64_t kMask = [] {
    uint64_t mask = 0;
    for (unsigned at = 0; at < 64; at += 16 * kCodes) mask |= ((uint64_t{1} << (kBits * kCodes)) - 1) << at;
    return mask;
  }();
  return (fields & kMask) | ((fields >> (kBits * kCodes)) & kMask) << (8 * kCodes);
}

template <unsigned kBits>
void take_stream(const uint8_t* in, size_t count, uint8_t* out) {
  for (size_t i = 0; i < count / 8; ++i) {
    uint64_t codes = 0;
    std::memcpy(&codes, in + kBits * i, kBits);
    store_bytes(out + 8 * i, split_fields<kBits, 1>(split_fields<kBits, 2>(split_fields<kBits, 4>(codes))));
  }
}

template <unsigned kBits>
void unpack_affine(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel) {
  take_stream<kBits>(block.blocks, scheme.span, panel.codes + scheme.span * index);
  const size_t halves = scheme.scales == Scales::kFloatPair ? 2 : 1;
  for (size_t i = 0; i < halves; ++i) {
    panel.halves[2 * index * halves + i] = load_bytes<uint16_t>(block.scales + 2 * i);
    panel.halves[(2 * index + 1) * halves + i] = load_bytes<uint16_t>(block.biases + 2 * i);
  }
}

void unpack_fp4(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel) {
  take_stream<4>(block.blocks, scheme.span, panel.codes + scheme.span * index);
  panel.bytes[index] = *block.scales;
}

std::optional<Encoding> affine(size_t bits, size_t group, std::string_view scale_type) {
  if (group != 32 && group != 64 && group != 128) return std::nullopt;
  if (scale_type != "F16" && scale_type != "BF16" && scale_type != "F32") return std::nullopt;
  const Scales scales = scale_type == "F16"    ? Scales::kHalfPair
                        : scale_type == "BF16" ? Scales::kBrainPair
                                               : Scales::kFloatPair;
  const auto span = static_cast<uint16_t>(group);
  Encoding encoding{"MLX affine", Family::kCodes, span, static_cast<uint16_t>(group * bits / 8),
                    Scheme{static_cast<uint8_t>(bits), scales, span}};
  encoding.scale_bytes = encoding.bias_bytes = scales == Scales::kFloatPair ? 4 : 2;
  switch (bits) {
    case 2: encoding.unpack_block = unpack_affine<2>; break;
    case 3: encoding.unpack_block = unpack_affine<3>; break;
    case 4: encoding.unpack_block = unpack_affine<4>; break;
    case 5: encoding.unpack_block = unpack_affine<5>; break;
    case 6: encoding.unpack_block = unpack_affine<6>; break;
    case 8: encoding.unpack_block = unpack_affine<8>; break;
    default: return std::nullopt;
  }
  return encoding;
}

Encoding fp4(std::string_view name, Scales scales, uint16_t span) {
  const Scheme scheme{4, scales, span, 16, 0.5F, &kFp4Levels};
  return {name, Family::kCodes, span, static_cast<uint16_t>(span / 2), scheme, unpack_fp4, 1};
}

}  // namespace

std::optional<Encoding> find_mlx_encoding(std::string_view mode, size_t bits, size_t group,
                                          std::string_view scale_type) {
  if (mode == "affine") return affine(bits, group, scale_type);
  if (bits != 4 || scale_type != "U8") return std::nullopt;
  if (mode == "mxfp4" && group == 32) return fp4("MLX mxfp4", Scales::kExponent, 32);
  if (mode == "nvfp4" && group == 16) return fp4("MLX nvfp4", Scales::kE4M3, 16);
  return std::nullopt;
}

}  // namespace quoll
