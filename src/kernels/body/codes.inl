// Reading and writing the codes of a group; packed_matrix.h has the layout.
//
// A source of codes gives kernels the levels of one step as `levels(group, step, table)`.

constexpr size_t kSteps = 8;  // in a group
constexpr size_t kStepCols = 4;
constexpr size_t kPanelGroups = kPanelCols / kGroupCols;
constexpr size_t kExpandedGroupBytes = kSteps * kVectorBytes;

// Each byte shifted down. A target that has an instruction for this overloads it.
template <class Vector>
QUOLL_INLINE Vector shift_bytes(Vector v, size_t from) {
  return (v >> from) & splat_bits(0x01010101U * (0xFFU >> from));
}

// `width` bits of each byte of `v`, moved from bit `from` to bit `to`.
QUOLL_INLINE I32 move_bits(I32 v, size_t from, size_t width, size_t to) {
  if (width == 8) return v;
  if (from + width == 8 && to == 0) return shift_bytes(v, from);
  if (from != to) v = from > to ? v >> (from - to) : v << (to - from);
  return v & splat_bits(0x01010101U * (((1U << width) - 1) << to));
}

// Some bits of a step's codes: `width` of them, at bit `in_byte` of a vector's bytes.
struct Piece {
  size_t vector, in_byte, width, in_code;
};

struct Pieces {
  Piece of[3];
  size_t count;
};

// Each vector starts with a whole code, which a mask alone reads. The bits above fill other codes in turn.
template <size_t kBits>
constexpr std::array<Pieces, kSteps> kPieces = [] {
  std::array<Pieces, kSteps> steps{};
  size_t step = 0;
  Pieces partial{};
  size_t filled = 0;
  for (size_t vector = 0; vector < kBits; ++vector) {
    steps[step++] = {{{vector, 0, kBits, 0}}, 1};
    for (size_t bit = kBits; bit < 8;) {
      const size_t width = std::min(8 - bit, kBits - filled);
      partial.of[partial.count++] = {vector, bit, width, filled};
      bit += width;
      filled = (filled + width) % kBits;
      if (filled == 0) steps[step++] = std::exchange(partial, {});
    }
  }
  return steps;
}();

template <size_t kBits>
QUOLL_INLINE I32 read_step(const uint8_t* group, size_t step) {
  I32 codes = splat_bits(0);
  QUOLL_UNROLL
  for (size_t i = 0; i < 3; ++i) {
    if (i >= kPieces<kBits>[step].count) break;
    const Piece& piece = kPieces<kBits>[step].of[i];
    const I32 bits =
        move_bits(load_bits(group + piece.vector * kVectorBytes), piece.in_byte, piece.width, piece.in_code);
    codes = i == 0 ? bits : codes | bits;
  }
  return codes;
}

// Packs groups of codes that have a byte each.
template <size_t kBits>
void pack_codes(const uint8_t* from, size_t groups, uint8_t* to) {
  for (size_t group = 0; group < groups; ++group, to += kBits * kVectorBytes) {
    QUOLL_UNROLL
    for (size_t step = 0; step < kSteps; ++step, from += kVectorBytes) {
      QUOLL_UNROLL
      for (size_t i = 0; i < 3; ++i) {
        if (i >= kPieces<kBits>[step].count) break;
        const Piece& piece = kPieces<kBits>[step].of[i];
        uint8_t* vector = to + piece.vector * kVectorBytes;
        const I32 bits = move_bits(load_bits(from), piece.in_code, piece.width, piece.in_byte);
        store_bits(vector, piece.in_byte == 0 ? bits : load_bits(vector) | bits);
      }
    }
  }
}

inline void pack_codes(size_t bits, const uint8_t* from, size_t groups, uint8_t* to) {
  switch (bits) {
    case 2: return pack_codes<2>(from, groups, to);
    case 3: return pack_codes<3>(from, groups, to);
    case 4: return pack_codes<4>(from, groups, to);
    case 5: return pack_codes<5>(from, groups, to);
    case 6: return pack_codes<6>(from, groups, to);
    default: return pack_codes<8>(from, groups, to);
  }
}

// Where no levels are looked up, the compiler drops the table.
QUOLL_INLINE Table table_of(const Levels* levels) {
  static constexpr Levels kNone{};
  return load_table((levels != nullptr ? levels : &kNone)->of.data());
}

// Codes as a matrix holds them. Levels that are wider than their codes come from a table.
template <unsigned kBits, unsigned kWidth = kBits>
struct PackedCodes {
  static constexpr unsigned kLevelBits = kWidth;
  static constexpr size_t kGroupBytes = kBits * kVectorBytes;
  static constexpr bool kStreamed = true;

  QUOLL_INLINE static I32 levels(const uint8_t* group, size_t step, Table table) {
    const I32 codes = read_step<kBits>(group, step);
    return kLevelBits > kBits ? look_up(table, codes) : codes;
  }
};

// Levels that have been expanded to a byte each, for use with many rows of activations.
template <unsigned kBits>
struct ExpandedCodes {
  static constexpr unsigned kLevelBits = kBits;
  static constexpr size_t kGroupBytes = kExpandedGroupBytes;
  static constexpr bool kStreamed = false;

  QUOLL_INLINE static I32 levels(const uint8_t* group, size_t step, Table /*table*/) {
    return load_bits(group + step * kVectorBytes);
  }
};

template <class Codes>
constexpr bool kPaired = (Codes::kLevelBits > 5) && kShortSums;

template <class Codes>
using GroupFor = std::conditional_t<kPaired<Codes>, PairedGroup, Q8Group>;

// If kRaised, each level is raised by `raise`.
template <class Codes, bool kArranged = false, bool kRaised = false>
void expand_codes(const uint8_t* from, size_t groups, const Levels* levels, uint32_t raise,
                  uint8_t* __restrict to) {
  const I32 raises = splat_bits(0x01010101U * raise);
  const Table table = table_of(levels);
  for (size_t group = 0; group < groups; ++group, from += Codes::kGroupBytes) {
    QUOLL_UNROLL
    for (size_t step = 0; step < kSteps; step += 2, to += 2 * kVectorBytes) {
      auto even = Codes::levels(from, step, table);
      auto odd = Codes::levels(from, step + 1, table);
      if constexpr (kRaised) {
        even = even + raises;
        odd = odd + raises;
      }
      if constexpr (kArranged) arrange(even, odd);
      store_bits(to, even);
      store_bits(to + kVectorBytes, odd);
    }
  }
}
