// Packing a panel's codebook indices, and resolving them to codes of four bits. packed_matrix.h has the
// layout.

constexpr size_t kResolvedGroupBytes = 4 * kVectorBytes;

// Exchanges the bits of `mask` with those that lie `distance` above them.
QUOLL_INLINE I32 swap_bits(I32 v, uint32_t mask, size_t distance) {
  const I32 changed = (v ^ v >> distance) & splat_bits(mask);
  return v ^ changed ^ changed << distance;
}

// The exclusive or of each lane's eight nibbles.
QUOLL_INLINE I32 fold_nibbles(I32 v) {
  v = v ^ v >> 16;
  v = v ^ v >> 8;
  return (v ^ v >> 4) & splat_bits(15);
}

// Where the top bits of a group's index lie. Slots 0 and 2 are read together, as are 1 and 3 and so on.
struct TopPlace {
  size_t vector, bit;
};
constexpr TopPlace top_place(size_t slots, size_t top_bits, size_t group, size_t slot) {
  const size_t at = (group * slots / 2 + slot / 4 * 2 + slot % 2) * top_bits;
  return {at / 16, at % 16 + slot % 4 / 2 * 16};
}

// `groups` holds the CodebookGroups of 16 rows, interleaved as steps are.
inline void pack_indices(const Codebook& book, const uint8_t* groups, uint8_t* to) {
  const IndexLayout layout(book);
  const auto field = [&](size_t group, size_t offset) {
    return groups + group * kExpandedGroupBytes + offset / kStepCols * kVectorBytes;
  };
  std::memset(to + layout.tops, 0, layout.signs - layout.tops);
  I32 signs[kPanelGroups];
  for (size_t group = 0; group < kPanelGroups; ++group) {
    std::memcpy(to + group * layout.slots * kTileRows, field(group, 0), layout.slots * kTileRows);
    const I32 tops = load_bits(field(group, offsetof(CodebookGroup, tops)));
    for (size_t slot = 0; slot < layout.slots && book.top_bits > 0; ++slot) {
      const TopPlace place = top_place(layout.slots, book.top_bits, group, slot);
      uint8_t* vector = to + layout.tops + place.vector * kVectorBytes;
      const I32 top = (tops >> (slot * book.top_bits)) & splat_bits((1U << book.top_bits) - 1);
      store_bits(vector, load_bits(vector) | top << place.bit);
    }
    const I32 in_order = load_bits(field(group, offsetof(CodebookGroup, signs)));
    signs[group] = swap_bits(swap_bits(in_order, 0x00AA00AA, 7), 0x0000CCCC, 14);
  }
  for (size_t group = 0; group < book.signs; ++group) {
    if (book.signs == 7) signs[group] = signs[group] ^ ((signs[7] >> (4 * group)) & splat_bits(15));
    store_bits(to + layout.signs + group * kVectorBytes, signs[group]);
  }
}

template <size_t kSlots, size_t kTopBits>
void resolve_indices(const Codebook& book, const uint8_t* from, uint8_t* __restrict to) {
  const IndexLayout layout(book);
  const uint32_t* entries = book.entries;
  const size_t stored_signs = book.signs;

  // Whole indices, two in a lane: [group][slot / 4][slot % 2] vectors.
  alignas(kVectorBytes) uint8_t wide[kPanelGroups * kSlots / 2][kVectorBytes];
  for (size_t pair = 0; pair < std::size(wide) && kTopBits > 0; ++pair) {
    const size_t at = pair * kTopBits;
    const I32 tops = load_bits(from + layout.tops + at / 16 * kVectorBytes) >> (at % 16) << 8;
    const I32 lows = load_bits(from + pair / 2 * kVectorBytes) >> (8 * (pair % 2));
    store_bits(wide[pair],
               (lows & splat_bits(0x00FF00FF)) | (tops & splat_bits(0x01000100U * ((1U << kTopBits) - 1))));
  }

  I32 last_signs = splat_bits(0);
  for (size_t group = 0; group < kPanelGroups; ++group) {
    I32 signs = group < stored_signs ? load_bits(from + layout.signs + group * kVectorBytes) : last_signs;
    if (stored_signs == 7) {
      const I32 excess = fold_nibbles(signs);
      signs = signs ^ (group < 7 ? excess : excess << 28);
      last_signs = last_signs | excess << (4 * group);
    }
    QUOLL_UNROLL
    for (size_t octet = 0; octet < 4; ++octet, to += kVectorBytes) {
      I32 codes = (signs >> octet) & splat_bits(0x11111111);
      QUOLL_UNROLL
      for (size_t half = 0; half < kSlots / 4; ++half) {
        const size_t slot = octet * kSlots / 4 + half;
        const size_t quad = group * kSlots / 4 + slot / 4;
        const I32 entry = kTopBits > 0 ? gather<uint16_t>(entries, wide[2 * quad + slot % 2], slot % 4 / 2)
                                       : gather<uint8_t>(entries, from + quad * kVectorBytes, slot % 4);
        codes = codes | (half == 0 ? entry : entry << 4);
      }
      store_bits(to, codes);
    }
  }
}

inline void resolve_indices(const Codebook& book, const uint8_t* from, uint8_t* to) {
  if (book.entry_weights == 4)
    return (book.top_bits == 0 ? resolve_indices<8, 0> : resolve_indices<8, 1>)(book, from, to);
  switch (book.top_bits) {
    case 0: return resolve_indices<4, 0>(book, from, to);
    case 1: return resolve_indices<4, 1>(book, from, to);
    case 2: return resolve_indices<4, 2>(book, from, to);
    default: return resolve_indices<4, 4>(book, from, to);
  }
}
