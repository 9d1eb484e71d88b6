// Reading and writing the codes of a group; packed_matrix.h has the layout.
//
// A source of codes gives kernels the levels of one step as `part(group, step, plane)`. There is one
// plane, unless the levels are too wide for the target's multiplier: then plane 1 counts 16 times.

constexpr size_t kSteps = 8;  // in a group
constexpr size_t kStepCols = 4;
constexpr size_t kPanelGroups = kPanelCols / kGroupCols;
constexpr size_t kExpandedGroupBytes = kSteps * kVectorBytes;

constexpr size_t low_plane_bits(size_t bits) { return bits == 8 ? 8 : bits >= 4 ? 4 : 2; }
constexpr size_t plane_count(unsigned level_bits) { return level_bits > kMaxLevelBits ? 2 : 1; }

// `width` bits of each byte of `v`, moved from bit `from` to bit `to`.
QUOLL_INLINE I32 move_bits(I32 v, size_t from, size_t width, size_t to) {
  if (width == 8) return v;
  if (from != to) v = from > to ? v >> (from - to) : v << (to - from);
  return v & splat_bits(0x01010101U * (((1U << width) - 1) << to));
}

// One step's share of a plane that has `width` bits for each code, moved to bit `to`.
QUOLL_INLINE I32 read_plane(const uint8_t* plane, size_t width, size_t step, size_t to) {
  return move_bits(load_bits(plane + step * width / 8 * kVectorBytes), step * width % 8, width, to);
}

// The reverse, from bit `from` of all eight expanded steps.
inline void write_plane(const uint8_t* steps, size_t from, size_t width, uint8_t* plane) {
  const I32 mask = splat_bits(0x01010101U * ((1U << width) - 1));
  for (size_t vector = 0; vector < width; ++vector) {
    I32 bits = splat_bits(0);
    for (size_t at = 0; at < 8; at += width, steps += kVectorBytes)
      bits = bits | ((load_bits(steps) >> from) & mask) << at;
    store_bits(plane + vector * kVectorBytes, bits);
  }
}

// Codes as a matrix holds them.
template <unsigned kBits, Levels kLevels = Levels::kLinear>
struct PackedCodes {
  static constexpr unsigned kLevelBits = kLevels == Levels::kIq4 ? 8 : kLevels == Levels::kFp4 ? 5 : kBits;
  static constexpr size_t kPlanes = plane_count(kLevelBits);
  static constexpr size_t kGroupBytes = kBits * kVectorBytes;
  static constexpr bool kStreamed = true;

  QUOLL_INLINE static I32 part(const uint8_t* group, size_t step, size_t plane) {
    constexpr size_t kLow = low_plane_bits(kBits);
    I32 v = read_plane(group, kLow, step, 0);
    if constexpr (kBits > kLow) v = v | read_plane(group + kLow * kVectorBytes, kBits - kLow, step, kLow);
    if constexpr (kLevels != Levels::kLinear)
      v = look_up(kLevels == Levels::kIq4 ? kIq4Levels : kFp4Levels, v);
    return kPlanes == 1 ? v : move_bits(v, 4 * plane, 4, 0);
  }
};

// Levels that have been expanded to a byte each, [plane][step], for use with many rows of activations.
template <unsigned kBits>
struct ExpandedCodes {
  static constexpr unsigned kLevelBits = kBits;
  static constexpr size_t kPlanes = plane_count(kLevelBits);
  static constexpr size_t kGroupBytes = kPlanes * kExpandedGroupBytes;
  static constexpr bool kStreamed = false;

  QUOLL_INLINE static I32 part(const uint8_t* group, size_t step, size_t plane) {
    return load_bits(group + (plane * kSteps + step) * kVectorBytes);
  }
};

// Widths that the target treats alike share their kernels.
template <unsigned kBits>
using ExpandedFor = ExpandedCodes<kMaxLevelBits == 8 ? 8 : std::max(kBits, 4U)>;

template <class Codes>
void expand_codes(const uint8_t* from, size_t groups, uint8_t* to) {
  for (size_t group = 0; group < groups; ++group, from += Codes::kGroupBytes) {
    QUOLL_UNROLL
    for (size_t i = 0; i < Codes::kPlanes * kSteps; ++i, to += kVectorBytes)
      store_bits(to, Codes::part(from, i % kSteps, i / kSteps));
  }
}
