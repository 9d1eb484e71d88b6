// Unpackers for GGUF's block types. Each comment lists a block's fields in order, with sizes in bytes.
#include "formats/gguf_types.h"

#include <cstring>
#include <utility>

#include "base/bytes.h"
#include "formats/codebook_types.h"

namespace quoll {
namespace {

// out[i] = the kWidth bits of in[i] that start at bit `shift`, for kCount bytes.
template <size_t kCount, unsigned kWidth>
void take_bits(const uint8_t* in, size_t shift, uint8_t* out) {
  constexpr uint64_t kMask = kEveryByte * ((1U << kWidth) - 1);
  for (size_t i = 0; i < kCount; i += 8)
    store_bytes(out + i, (load_bytes<uint64_t>(in + i) >> shift) & kMask);
}

// The same, but the bits go above the kBelow bits that `out` already holds.
template <size_t kCount, unsigned kWidth, unsigned kBelow>
void add_high_bits(const uint8_t* in, size_t shift, uint8_t* out) {
  constexpr uint64_t kMask = kEveryByte * ((1U << kWidth) - 1);
  for (size_t i = 0; i < kCount; i += 8)
    store_bytes(out + i, load_bytes<uint64_t>(out + i) |
                             (((load_bytes<uint64_t>(in + i) >> shift) & kMask) << kBelow));
}

// The low nibbles of kCount bytes are the first kCount codes, and the high nibbles the next.
template <size_t kCount>
void take_nibbles(const uint8_t* in, uint8_t* out) {
  take_bits<kCount, 4>(in, 0, out);
  take_bits<kCount, 4>(in, 4, out + kCount);
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL: kHalves f16 fields, fifth bits [4] if any, nibbles [16].
template <size_t kHalves, bool kFifthBit>
void unpack_small(const StoredBytes& block, size_t index, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* fields = block.blocks + 2 * kHalves;
  uint8_t* codes = panel.codes + 32 * index;
  std::memcpy(panel.halves + kHalves * index, block.blocks, 2 * kHalves);
  take_nibbles<16>(fields + (kFifthBit ? 4 : 0), codes);
  if constexpr (kFifthBit)
    for (size_t i = 0; i < 4; ++i)
      store_bytes(codes + 8 * i, load_bytes<uint64_t>(codes + 8 * i) | (kSpreadBits[fields[i]] << 4));
}

// d, signed codes [32]
void unpack_q8_0(const StoredBytes& block, size_t index, const Scheme& /*scheme*/, Panel& panel) {
  panel.halves[index] = load_bytes<uint16_t>(block.blocks);
  for (size_t i = 0; i < 32; i += 8)
    store_bytes(panel.codes + 32 * index + i,
                load_bytes<uint64_t>(block.blocks + 2 + i) ^ (kEveryByte * 128));
}

// exponent [1], nibbles [16]
void unpack_mxfp4(const StoredBytes& block, size_t index, const Scheme& /*scheme*/, Panel& panel) {
  panel.bytes[index] = block.blocks[0];
  take_nibbles<16>(block.blocks + 1, panel.codes + 32 * index);
}

void take_bit_pairs(const uint8_t* in, Panel& panel) {
  for (size_t group = 0; group < 8; ++group)
    take_bits<32, 2>(in + 32 * (group / 4), 2 * (group % 4), panel.codes + 32 * group);
}

// scales [16], bit pairs [64], d, dmin
void unpack_q2_k(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  std::memcpy(panel.bytes, block.blocks, 16);
  take_bit_pairs(block.blocks + 16, panel);
  std::memcpy(panel.halves, block.blocks + 80, 4);
}

// third bits [32], bit pairs [64], 6-bit scales [12], d
void unpack_q3_k(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  take_bit_pairs(block.blocks + 32, panel);
  for (size_t group = 0; group < 8; ++group)
    add_high_bits<32, 1, 2>(block.blocks, group, panel.codes + 32 * group);
  const uint8_t* scales = block.blocks + 96;
  for (size_t i = 0; i < 16; ++i) {
    const int low = (scales[i % 8] >> (4 * (i / 8))) & 15;
    const int high = (scales[8 + i % 4] >> (2 * (i / 4))) & 3;
    panel.bytes[i] = static_cast<uint8_t>((low | high << 4) - 32);
  }
  panel.halves[0] = load_bytes<uint16_t>(block.blocks + 108);
}

// Q4_K and Q5_K: d, dmin, 6-bit scales [12], fifth bits [32] if any, nibbles [128]
template <bool kFifthBit>
void unpack_q4_k(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  std::memcpy(panel.halves, block.blocks, 4);
  std::memcpy(panel.bytes, block.blocks + 4, 12);
  const uint8_t* nibbles = block.blocks + (kFifthBit ? 48 : 16);
  for (size_t i = 0; i < 4; ++i) take_nibbles<32>(nibbles + 32 * i, panel.codes + 64 * i);
  if constexpr (kFifthBit)
    for (size_t group = 0; group < 8; ++group)
      add_high_bits<32, 1, 4>(block.blocks + 16, group, panel.codes + 32 * group);
}

// nibbles [128], high bit pairs [64], signed scales [16], d
void unpack_q6_k(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  for (size_t half = 0; half < 2; ++half)
    take_nibbles<64>(block.blocks + 64 * half, panel.codes + 128 * half);
  for (size_t group = 0; group < 8; ++group)
    add_high_bits<32, 2, 4>(block.blocks + 128 + 32 * (group / 4), 2 * (group % 4), panel.codes + 32 * group);
  std::memcpy(panel.bytes, block.blocks + 192, 16);
  panel.halves[0] = load_bytes<uint16_t>(block.blocks + 208);
}

// d, high scale bits [2], low scale bits [4], nibbles [128]
void unpack_iq4_xs(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  panel.halves[0] = load_bytes<uint16_t>(block.blocks);
  const uint32_t high = load_bytes<uint16_t>(block.blocks + 2);
  const auto low = load_bytes<uint32_t>(block.blocks + 4);
  for (size_t i = 0; i < 8; ++i) {
    panel.bytes[i] = static_cast<uint8_t>((((low >> (4 * i)) & 15) | ((high >> (2 * i)) & 3) << 4) - 32);
    take_nibbles<16>(block.blocks + 8 + 16 * i, panel.codes + 32 * i);
  }
}

using enum Scales;
using enum Family;

// Scheme: bits, scales, span, zero, unit, levels.
constexpr std::pair<uint32_t, Encoding> kTypes[] = {
    {0, kF32Encoding},
    {1, kF16Encoding},
    {30, kBF16Encoding},
    {2, {"Q4_0", kCodes, 32, 18, {4, kHalf, 32, 8}, unpack_small<1, false>}},
    {3, {"Q4_1", kCodes, 32, 20, {4, kHalfPair, 32}, unpack_small<2, false>}},
    {6, {"Q5_0", kCodes, 32, 22, {5, kHalf, 32, 16}, unpack_small<1, true>}},
    {7, {"Q5_1", kCodes, 32, 24, {5, kHalfPair, 32}, unpack_small<2, true>}},
    {8, {"Q8_0", kCodes, 32, 34, {8, kHalf, 32, 128}, unpack_q8_0}},
    {10, {"Q2_K", kCodes, 256, 84, {2, kNibblePair, 16}, unpack_q2_k}},
    {11, {"Q3_K", kCodes, 256, 110, {3, kSignedByte, 16, 4}, unpack_q3_k}},
    {12, {"Q4_K", kCodes, 256, 144, {4, kSixBitPair, 32}, unpack_q4_k<false>}},
    {13, {"Q5_K", kCodes, 256, 176, {5, kSixBitPair, 32}, unpack_q4_k<true>}},
    {14, {"Q6_K", kCodes, 256, 210, {6, kSignedByte, 16, 32}, unpack_q6_k}},
    {20, {"IQ4_NL", kCodes, 32, 18, {4, kHalf, 32, 128, 1, &kIq4Levels}, unpack_small<1, false>}},
    {23, {"IQ4_XS", kCodes, 256, 136, {4, kSignedByte, 32, 128, 1, &kIq4Levels}, unpack_iq4_xs}},
    {39, {"MXFP4", kCodes, 32, 17, {4, kExponent, 32, 16, 0.5F, &kFp4Levels}, unpack_mxfp4}},
};

}  // namespace

const Encoding* find_gguf_encoding(uint32_t type) {
  for (const auto& [id, encoding] : kTypes)
    if (id == type) return &encoding;
  return find_codebook_encoding(type);
}

}  // namespace quoll
