// Unpackers for GGUF's IQ1, IQ2 and IQ3 types, whose blocks hold indices into fixed codebooks.
#pragma once

#include "formats/encoding.h"

namespace quoll {

// Each of them yields 7-bit codes: the codebook's signed value plus 64.
constexpr uint8_t kCodebookBits = 7;
constexpr uint8_t kCodebookZero = 64;

void unpack_iq1_s(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel);
void unpack_iq1_m(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel);
void unpack_iq2_xxs(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel);
void unpack_iq2_xs(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel);
void unpack_iq2_s(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel);
void unpack_iq3_xxs(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel);
void unpack_iq3_s(const StoredBytes& block, size_t index, const Scheme& scheme, Panel& panel);

}  // namespace quoll
