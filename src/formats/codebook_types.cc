// Each comment lists a block's fields in order, with sizes in bytes. An "octet" is eight weights.
#include "formats/codebook_types.h"

#include <cstring>
#include <utility>

#include "base/bytes.h"

namespace quoll {
namespace {

#include "formats/codebooks.inc"

// IQ1 has -1, 0 and 1, and shifts a whole octet by 1/8 up or down. Down is the top bit of the index here.
constexpr auto kShiftedIq1Grid = [] {
  std::array<uint32_t, 4096> grid{};
  for (size_t i = 0; i < grid.size(); ++i) grid[i] = kIq1Grid[i % 2048] | (i < 2048 ? 0 : 0x11111111);
  return grid;
}();

// The levels of magnitudes that may each be positive or negative, around half their range.
template <size_t kCount>
constexpr Levels signed_levels(uint8_t bits, const int (&magnitudes)[kCount]) {
  Levels levels{bits, {}};
  for (size_t code = 0; code < 2 * kCount; ++code)
    levels.of[code] =
        static_cast<uint8_t>((1 << (bits - 1)) + magnitudes[code / 2] * (code % 2 == 0 ? 1 : -1));
  return levels;
}

constexpr Levels kIq1Levels{5, {16 - 7, 16 - 9, 16 + 1, 16 - 1, 16 + 9, 16 + 7}};
constexpr Levels kIq2Levels = signed_levels(7, {8, 25, 43});
constexpr Levels kIq3XxsLevels = signed_levels(6, {2, 6, 10, 14, 18, 22, 26, 31});  // half the format's
constexpr Levels kIq3SLevels = signed_levels(5, {1, 3, 5, 7, 9, 11, 13, 15});

void put_group(Panel& panel, size_t group, uint64_t indices, uint32_t tops, uint32_t signs) {
  uint8_t* to = panel.codes + 32 * group;
  store_bytes(to + offsetof(CodebookGroup, indices), indices);
  store_bytes(to + offsetof(CodebookGroup, tops), tops);
  store_bytes(to + offsetof(CodebookGroup, signs), signs);
}

// Four fields of seven signs, each completed by an eighth that makes the number of negatives even.
uint32_t even_signs(uint32_t fields) {
  const uint32_t pairs = (fields & 0x3FFF) | (fields & 0xFFFC000) << 2;
  const uint32_t signs = (pairs & 0x007F007F) | (pairs & 0x3F803F80) << 1;
  uint32_t parity = signs ^ signs << 4;
  parity ^= parity << 2;
  parity ^= parity << 1;
  return signs | (parity & 0x80808080);
}

// Four fields of three bits, as nibbles.
uint32_t spread_triples(uint32_t fields) {
  return (fields & 07) | (fields & 070) << 1 | (fields & 0700) << 2 | (fields & 07000) << 3;
}

void put_scale(Panel& panel, size_t span, uint32_t nibble) {
  uint8_t& byte = panel.bytes[span / 2];
  byte = static_cast<uint8_t>(span % 2 == 0 ? nibble : byte | nibble << 4);
}

// d, low index bits [32], and for each 32 weights [2]: four 3-bit index tops, 3-bit scale, shift
void unpack_iq1_s(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  panel.halves[0] = load_bytes<uint16_t>(in);
  for (size_t group = 0; group < 8; ++group) {
    const uint32_t extra = load_bytes<uint16_t>(in + 34 + 2 * group);
    put_scale(panel, group, (extra >> 12) & 7);
    put_group(panel, group, load_bytes<uint32_t>(in + 2 + 4 * group),
              spread_triples(extra) | (extra >> 15) * 0x8888, 0);
  }
}

// low index bits [32], nibbles of index top and shift [16], four of [2]: four 3-bit scales, 4 bits of d
void unpack_iq1_m(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  uint32_t d = 0;
  for (size_t quarter = 0; quarter < 4; ++quarter) {
    const uint32_t scales = load_bytes<uint16_t>(in + 48 + 2 * quarter);
    d |= (scales >> 12) << (4 * quarter);
    store_bytes(panel.bytes + 2 * quarter, static_cast<uint16_t>(spread_triples(scales)));
  }
  panel.halves[0] = static_cast<uint16_t>(d);
  for (size_t group = 0; group < 8; ++group)
    put_group(panel, group, load_bytes<uint32_t>(in + 4 * group), load_bytes<uint16_t>(in + 32 + 2 * group),
              0);
}

// d, and for each 32 weights: indices [4], four 7-bit signs and a 4-bit scale [4]
void unpack_iq2_xxs(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  panel.halves[0] = load_bytes<uint16_t>(block.blocks);
  for (size_t group = 0; group < 8; ++group) {
    const uint8_t* in = block.blocks + 2 + 8 * group;
    const auto extra = load_bytes<uint32_t>(in + 4);
    put_scale(panel, group, extra >> 28);
    put_group(panel, group, load_bytes<uint32_t>(in), 0, even_signs(extra));
  }
}

// d, a 9-bit index and 7 signs for each octet [64], scales [8]
void unpack_iq2_xs(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  panel.halves[0] = load_bytes<uint16_t>(in);
  std::memcpy(panel.bytes, in + 66, 8);
  for (size_t group = 0; group < 8; ++group) {
    uint32_t indices = 0;
    uint32_t tops = 0;
    uint32_t signs = 0;
    for (size_t i = 0; i < 4; ++i) {
      const uint32_t octet = load_bytes<uint16_t>(in + 2 + 8 * group + 2 * i);
      indices |= (octet & 255) << (8 * i);
      tops |= ((octet >> 8) & 1) << i;
      signs |= (octet >> 9) << (7 * i);
    }
    put_group(panel, group, indices, tops, even_signs(signs));
  }
}

// d, low index bits [32], signs [32], 2-bit index tops [8], scales [8]
void unpack_iq2_s(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  panel.halves[0] = load_bytes<uint16_t>(in);
  std::memcpy(panel.bytes, in + 74, 8);
  for (size_t group = 0; group < 8; ++group)
    put_group(panel, group, load_bytes<uint32_t>(in + 2 + 4 * group), in[66 + group],
              load_bytes<uint32_t>(in + 34 + 4 * group));
}

// d, an index for each four weights [64], and for each 32: four 7-bit signs and a 4-bit scale [4]
void unpack_iq3_xxs(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  panel.halves[0] = load_bytes<uint16_t>(in);
  for (size_t group = 0; group < 8; ++group) {
    const auto extra = load_bytes<uint32_t>(in + 66 + 4 * group);
    put_scale(panel, group, extra >> 28);
    put_group(panel, group, load_bytes<uint64_t>(in + 2 + 8 * group), 0, even_signs(extra));
  }
}

// d, low index bits for each four weights [64], index tops [8], signs [32], scales [4]
void unpack_iq3_s(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  panel.halves[0] = load_bytes<uint16_t>(in);
  std::memcpy(panel.bytes, in + 106, 4);
  for (size_t group = 0; group < 8; ++group)
    put_group(panel, group, load_bytes<uint64_t>(in + 2 + 8 * group), in[66 + group],
              load_bytes<uint32_t>(in + 74 + 4 * group));
}

// Entries, weights in each, top bits, signs.
constexpr Codebook kIq1{kShiftedIq1Grid.data(), 8, 4, 0};
constexpr Codebook kIq2Xxs{kIq2XxsGrid, 8, 0, 7};
constexpr Codebook kIq2Xs{kIq2XsGrid, 8, 1, 7};
constexpr Codebook kIq2S{kIq2SGrid, 8, 2, 8};
constexpr Codebook kIq3Xxs{kIq3XxsGrid, 4, 0, 7};
constexpr Codebook kIq3S{kIq3SGrid, 4, 1, 8};

constexpr Encoding describe(std::string_view name, uint16_t block_bytes, uint16_t span, float unit,
                            const Levels& levels, const Codebook& codebook,
                            decltype(Encoding::unpack_block) unpack) {
  const uint8_t bits = levels.of[8] == 0 ? 3 : 4;
  const Scheme scheme{bits,   Scales::kOddNibble, span, static_cast<float>(1 << (levels.bits - 1)), unit,
                      &levels};
  return {name, Family::kCodebook, kPanelCols, block_bytes, scheme, unpack, 0, 0, &codebook};
}

constexpr std::pair<uint32_t, Encoding> kTypes[] = {
    {19, describe("IQ1_S", 50, 32, 0.125F, kIq1Levels, kIq1, unpack_iq1_s)},
    {29, describe("IQ1_M", 56, 16, 0.125F, kIq1Levels, kIq1, unpack_iq1_m)},
    {16, describe("IQ2_XXS", 66, 32, 0.125F, kIq2Levels, kIq2Xxs, unpack_iq2_xxs)},
    {17, describe("IQ2_XS", 74, 16, 0.125F, kIq2Levels, kIq2Xs, unpack_iq2_xs)},
    {22, describe("IQ2_S", 82, 16, 0.125F, kIq2Levels, kIq2S, unpack_iq2_s)},
    {18, describe("IQ3_XXS", 98, 32, 0.5F, kIq3XxsLevels, kIq3Xxs, unpack_iq3_xxs)},
    {21, describe("IQ3_S", 110, 32, 1, kIq3SLevels, kIq3S, unpack_iq3_s)},
};

}  // namespace

const Encoding* find_codebook_encoding(uint32_t type) {
  for (const auto& [id, encoding] : kTypes)
    if (id == type) return &encoding;
  return nullptr;
}

}  // namespace quoll
