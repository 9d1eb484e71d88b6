// Each comment lists a block's fields in order, with sizes in bytes. An "octet" is eight weights.
#include "formats/codebook_types.h"

#include <bit>

#include "base/bytes.h"

namespace quoll {
namespace {

#include "formats/codebooks.inc"

// (magnitudes ^ flip) + lift is 64 + m in the positive bytes and 64 - m in the negative ones.
struct Signs {
  uint64_t flip, lift;
};

constexpr Signs signs_of(size_t bits) {
  const uint64_t negative = kSpreadBits[bits];
  return {negative * (kCodebookZero - 1), negative + (negative ^ kEveryByte) * kCodebookZero};
}

constexpr auto kSigns = [] {
  std::array<Signs, 256> table{};
  for (size_t bits = 0; bits < table.size(); ++bits) table[bits] = signs_of(bits);
  return table;
}();

// Seven stored signs; the eighth makes the number of negatives even.
constexpr auto kEvenSigns = [] {
  std::array<Signs, 128> table{};
  for (size_t bits = 0; bits < table.size(); ++bits)
    table[bits] = signs_of(bits | (std::popcount(bits) % 2 == 1 ? 128 : 0));
  return table;
}();

void put_octet(Panel& panel, size_t octet, uint64_t magnitudes, const Signs& signs) {
  store_bytes(panel.codes + 8 * octet, (magnitudes ^ signs.flip) + signs.lift);
}

// The codebook holds 0, 1 and 2 for -1, 0 and 1, and all eight are shifted by 1/8 up or down.
void put_ternary_octet(Panel& panel, size_t octet, size_t entry, bool down) {
  store_bytes(panel.codes + 8 * octet, kIq1Grid[entry] * 8 + kEveryByte * (kCodebookZero - (down ? 9 : 7)));
}

uint64_t join(uint32_t low, uint32_t high) { return low | uint64_t{high} << 32; }

uint8_t odd(uint32_t stored) { return static_cast<uint8_t>(2 * stored + 1); }

void take_nibble_scales(const uint8_t* in, size_t count, Panel& panel) {
  for (size_t i = 0; i < count / 2; ++i) {
    panel.bytes[2 * i] = odd(in[i] & 15);
    panel.bytes[2 * i + 1] = odd(in[i] >> 4);
  }
}

}  // namespace

// d, low index bits [32], and for each 32 weights [2]: four 3-bit index tops, 3-bit scale, shift
void unpack_iq1_s(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  panel.halves[0] = load_bytes<uint16_t>(in);
  for (size_t group = 0; group < 8; ++group) {
    const uint32_t extra = load_bytes<uint16_t>(in + 34 + 2 * group);
    panel.bytes[group] = odd((extra >> 12) & 7);
    for (size_t i = 0; i < 4; ++i)
      put_ternary_octet(panel, 4 * group + i, in[2 + 4 * group + i] | ((extra >> (3 * i)) & 7) << 8,
                        extra >= 0x8000);
  }
}

// low index bits [32], nibbles of index top and shift [16], four of [2]: four 3-bit scales, 4 bits of d
void unpack_iq1_m(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  uint32_t d = 0;
  for (size_t quarter = 0; quarter < 4; ++quarter) {
    const uint32_t scales = load_bytes<uint16_t>(in + 48 + 2 * quarter);
    d |= (scales >> 12) << (4 * quarter);
    for (size_t i = 0; i < 4; ++i) panel.bytes[4 * quarter + i] = odd((scales >> (3 * i)) & 7);
  }
  panel.halves[0] = static_cast<uint16_t>(d);
  for (size_t octet = 0; octet < 32; ++octet) {
    const uint32_t extra = in[32 + octet / 2] >> (4 * (octet % 2));
    put_ternary_octet(panel, octet, in[octet] | (extra & 7) << 8, (extra & 8) != 0);
  }
}

// d, and for each 32 weights: indices [4], four 7-bit signs and a 4-bit scale [4]
void unpack_iq2_xxs(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  panel.halves[0] = load_bytes<uint16_t>(block.blocks);
  for (size_t group = 0; group < 8; ++group) {
    const uint8_t* in = block.blocks + 2 + 8 * group;
    const auto extra = load_bytes<uint32_t>(in + 4);
    panel.bytes[group] = odd(extra >> 28);
    for (size_t i = 0; i < 4; ++i)
      put_octet(panel, 4 * group + i, kIq2XxsGrid[in[i]], kEvenSigns[(extra >> (7 * i)) & 127]);
  }
}

// d, a 9-bit index and 7 signs for each octet [64], scales [8]
void unpack_iq2_xs(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  panel.halves[0] = load_bytes<uint16_t>(in);
  for (size_t octet = 0; octet < 32; ++octet) {
    const uint32_t code = load_bytes<uint16_t>(in + 2 + 2 * octet);
    put_octet(panel, octet, kIq2XsGrid[code & 511], kEvenSigns[code >> 9]);
  }
  take_nibble_scales(in + 66, 16, panel);
}

// d, low index bits [32], signs [32], 2-bit index tops [8], scales [8]
void unpack_iq2_s(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  panel.halves[0] = load_bytes<uint16_t>(in);
  auto tops = load_bytes<uint64_t>(in + 66);
  for (size_t octet = 0; octet < 32; ++octet, tops >>= 2)
    put_octet(panel, octet, kIq2SGrid[in[2 + octet] | (tops & 3) << 8], kSigns[in[34 + octet]]);
  take_nibble_scales(in + 74, 16, panel);
}

// d, an index for each four weights [64], and for each 32: four 7-bit signs and a 4-bit scale [4]
void unpack_iq3_xxs(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  panel.halves[0] = load_bytes<uint16_t>(block.blocks);
  for (size_t group = 0; group < 8; ++group) {
    const uint8_t* in = block.blocks + 2 + 8 * group;
    const auto extra = load_bytes<uint32_t>(block.blocks + 66 + 4 * group);
    panel.bytes[group] = odd(extra >> 28);
    for (size_t i = 0; i < 4; ++i)
      put_octet(panel, 4 * group + i, join(kIq3XxsGrid[in[2 * i]], kIq3XxsGrid[in[2 * i + 1]]),
                kEvenSigns[(extra >> (7 * i)) & 127]);
  }
}

// d, low index bits for each four weights [64], index tops [8], signs [32], scales [4]
void unpack_iq3_s(const StoredBytes& block, size_t /*index*/, const Scheme& /*scheme*/, Panel& panel) {
  const uint8_t* in = block.blocks;
  panel.halves[0] = load_bytes<uint16_t>(in);
  auto tops = load_bytes<uint64_t>(in + 66);
  for (size_t octet = 0; octet < 32; ++octet, tops >>= 2) {
    const uint32_t low = kIq3SGrid[in[2 + 2 * octet] | (tops & 1) << 8];
    const uint32_t high = kIq3SGrid[in[3 + 2 * octet] | (tops & 2) << 7];
    put_octet(panel, octet, join(low, high), kSigns[in[74 + octet]]);
  }
  take_nibble_scales(in + 106, 8, panel);
}

}  // namespace quoll
