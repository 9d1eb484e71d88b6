// How files store weights, described so that kernels need not know any file type.
//
// Every quantised type unpacks without loss to unsigned codes and a few scale fields, from which
//     weight = scale * level(code) + offset
// A new type is one unpacker and one Scheme.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace quoll {

// A panel is this many consecutive weights of a row; a row's last panel may be shorter.
constexpr size_t kPanelCols = 256;

// What the codes of a type stand for, where that is not the code itself.
struct Levels {
  uint8_t bits;  // of the highest
  std::array<uint8_t, 16> of;
};

// IQ4's levels plus 128, and twice FP4's values plus 16.
inline constexpr Levels kIq4Levels{8,
                                   {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241}};
inline constexpr Levels kFp4Levels{5, {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4}};

// What a panel's fields mean for its i-th span of weights; h is Panel::halves and b Panel::bytes.
// Where no offset is given, the scale is also multiplied by Scheme::unit and offset = -zero * scale.
enum class Scales : uint8_t {
  kHalf,        // f16 h[i]
  kSignedByte,  // f16 h[0] * int8 b[i]
  kOddNibble,   // f16 h[0] * (1 + 2 * nibble i of b)
  kExponent,    // 2^(b[i] - 127)
  kE4M3,        // b[i] as an 8-bit float
  kHalfPair,    // f16 h[2i], offset f16 h[2i + 1]
  kBrainPair,   // the same in bf16
  kFloatPair,   // the same in f32, each taking two halves
  kNibblePair,  // f16 h[0] * low nibble of b[i], offset -f16 h[1] * high nibble
  kSixBitPair,  // the same with 6-bit factors, packed in 12 bytes as in Q4_K
};

struct Scheme {
  uint8_t bits = 0;  // of a code
  Scales scales = Scales::kHalf;
  uint16_t span = 32;  // weights that share a scale: 16, 32, 64 or 128
  float zero = 0;
  float unit = 1;
  const Levels* levels = nullptr;

  constexpr bool has_offsets() const { return scales >= Scales::kHalfPair; }

  // The fields in use for a panel of `cols` weights.
  constexpr size_t halves(size_t cols) const {
    switch (scales) {
      case Scales::kHalf: return cols / span;
      case Scales::kSignedByte:
      case Scales::kOddNibble: return 1;
      case Scales::kHalfPair:
      case Scales::kBrainPair: return 2 * (cols / span);
      case Scales::kFloatPair: return 4 * (cols / span);
      case Scales::kNibblePair:
      case Scales::kSixBitPair: return 2;
      default: return 0;
    }
  }
  constexpr size_t bytes(size_t cols) const {
    switch (scales) {
      case Scales::kSignedByte:
      case Scales::kExponent:
      case Scales::kE4M3:
      case Scales::kNibblePair: return cols / span;
      case Scales::kOddNibble: return cols / span / 2;
      case Scales::kSixBitPair: return 12;
      default: return 0;
    }
  }
};

// Some types store, for each four or eight weights, the index of an entry in a fixed table. An entry has
// the codes of four weights in the low nibbles of its bytes, and those of any next four in the high ones.
// A weight's sign, if it is stored apart, is then the lowest bit of its code.
struct Codebook {
  const uint32_t* entries;
  uint8_t entry_weights;
  uint8_t top_bits;  // of an index, above its low eight: 0, 1, 2 or 4
  uint8_t signs;     // stored for each eight weights: 0, 8, or 7 where the eighth makes their sum even
};

// What a codebook type unpacks for 32 weights, in the place of their codes.
struct CodebookGroup {
  uint8_t indices[8];  // the low bits
  uint32_t tops;       // index i's at bit i * Codebook::top_bits
  uint32_t signs;      // weight i's at bit i
};

struct alignas(32) Panel {
  uint8_t codes[kPanelCols];
  uint16_t halves[32];
  uint8_t bytes[16];
};

// The stored bytes of some weights. MLX keeps scales and biases in tensors of their own.
struct StoredBytes {
  const uint8_t* blocks = nullptr;
  const uint8_t* scales = nullptr;
  const uint8_t* biases = nullptr;
};

enum class Family : uint8_t {
  kF32,
  kF16,
  kBF16,
  kCodes,
  kCodebook,
};

struct Encoding {
  std::string_view name;
  Family family = Family::kF32;
  uint16_t block_weights = 1;
  uint16_t block_bytes = 4;
  Scheme scheme;
  // Unpacks the `index`-th block of a panel, to which `block` points.
  void (*unpack_block)(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel) = nullptr;
  uint8_t scale_bytes = 0;  // for each block, in StoredBytes::scales
  uint8_t bias_bytes = 0;
  const Codebook* codebook = nullptr;

  bool is_float() const { return unpack_block == nullptr; }

  // The bytes of `from` that lie so many blocks or weights further on.
  StoredBytes skip(const StoredBytes& from, size_t blocks) const {
    return {from.blocks + blocks * block_bytes, from.scales + blocks * scale_bytes,
            from.biases + blocks * bias_bytes};
  }
  StoredBytes advance(const StoredBytes& from, size_t weights) const {
    return skip(from, weights / block_weights);
  }

  // Unpacks the panel of `cols` weights that starts at `from`.
  void unpack(StoredBytes from, size_t cols, Panel& panel) const;

  // For a codebook type: the same weights as plain codes, which are a third larger and need no look-ups.
  Encoding resolved() const {
    return {name, Family::kCodes, block_weights, block_bytes, scheme, unpack_block};
  }

  uint8_t level_at(const Panel& panel, size_t col) const;

  // The values of `count` weights, a whole number of blocks. Plain code, for vectors and for tests.
  void decode(const StoredBytes& from, size_t count, float* out) const;
};

inline constexpr Encoding kF32Encoding{"F32", Family::kF32, 1, 4};
inline constexpr Encoding kF16Encoding{"F16", Family::kF16, 1, 2};
inline constexpr Encoding kBF16Encoding{"BF16", Family::kBF16, 1, 2};

}  // namespace quoll
