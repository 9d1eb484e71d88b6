#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

namespace quoll {

static_assert(std::endian::native == std::endian::little, "model files are little-endian");

// Reads or writes a value at an address of any alignment.
template <class T>
T load_bytes(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void store_bytes(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

// For working on eight bytes at once: kEveryByte * b has b in each.
constexpr uint64_t kEveryByte = 0x0101010101010101;

// Byte i of kSpreadBits[b] is bit i of b.
inline constexpr std::array<uint64_t, 256> kSpreadBits = [] {
  std::array<uint64_t, 256> table{};
  for (uint64_t byte = 0; byte < 256; ++byte)
    for (unsigned bit = 0; bit < 8; ++bit) table[byte] |= ((byte >> bit) & 1) << (8 * bit);
  return table;
}();

}  // namespace quoll
