// The CPU's arithmetic, compiled once for each instruction set and chosen at run time.
//
// Integer sums are exact and float sums have one fixed order, so an output never depends on which
// other inputs share the call. Lengths of float vectors are multiples of 16.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/kv_layout.h"
#include "kernels/packed_matrix.h"
#include "kernels/short_matrix.h"

namespace quoll {

// One row of activations to multiply, and where its result goes.
struct Operand {
  const float* values;        // read for float weights
  const Q8Group* codes;       // read for quantised weights
  const PairedGroup* paired;  // or these, if the kernels have quantize_paired()
  float* out;                 // 16 floats for each tile
  float weight;               // for Sink::kAdd
};

// Of one call. So many rows of 2,048 activations stay in a 512 kB cache.
constexpr size_t kMaxOperands = 96;

enum class Sink { kStore, kAdd };  // out = product, or out += weight * product

// One token's inputs to one value head of DeltaNet.
struct DeltaStep {
  const float *query, *key, *value;
  float* out;
  float decay, beta, key_dot_query;
};

enum class KvRole { kKeys, kValues };

// The keys and values of one head in one page.
struct KvHead {
  KvLayout key_layout, value_layout;
  const uint8_t *keys, *values;
};

// Up to kKvPositions positions of one head from any pages, which are laid out by position.
struct KvRows {
  KvLayout key_layout, value_layout;
  std::span<const uint8_t*const> keys, values;
};

// One query's attention to the first `visible` (one or more) positions of a page. With
// p = exp(score - max), `out` receives sum(p * value) [head_dim], then max, then sum(p).
struct PageQuery {
  const float* query;  // for quantised keys, as round_query() leaves it
  size_t visible;
  float* out;
};

// Rows of floats that lie `stride` apart.
struct FloatRows {
  float* first;
  size_t stride;
};

struct Kernels {
  std::string_view name;

  // Writes one tile of `matrix` from its `rows` stored rows, which may be of a wider float type, or of a
  // codebook type where the matrix holds codes.
  void (*repack)(const Encoding& stored, const StoredBytes& from, size_t rows, const PackedMatrix& matrix,
                 size_t tile);
  void (*decode_row)(const PackedMatrix& matrix, size_t row, float* out);

  void (*quantize)(const float* values, size_t count, Q8Group* out);             // count is a multiple of 32
  void (*quantize_paired)(const float* values, size_t count, PairedGroup* out);  // null if not needed
  void (*multiply)(const PackedMatrix& matrix, size_t first_tile, size_t tiles,
                   std::span<const Operand> operands, Sink sink);

  // An output may be one of the inputs.
  float (*dot)(const float* a, const float* b, size_t count);
  void (*scale)(const float* in, float factor, const float* weights_or_null, size_t count, float* out);
  void (*blend)(float* total, float keep, const float* part, float add, size_t count);
  void (*multiply_by_silu)(const float* in, const float* gate, size_t count, float* out);
  void (*multiply_by_sigmoid)(const float* in, const float* gate, size_t count, float* out);

  // out = silu(sum over taps of weights[tap * stride + i] * inputs[tap][i])
  void (*convolve)(std::span<const float* const> inputs, const float* weights, size_t stride, size_t count,
                   float* out);
  // The gated delta rule. `state` is [value_dim / 16][key_dim][16]. Only the first `kept` steps change it;
  // the others work in `spare`, which is [key_dim][16].
  void (*delta_rule)(float* state, size_t key_dim, size_t value_dim, std::span<const DeltaStep> steps,
                     size_t kept, float* spare);

  // A rotation that is its own inverse and spreads each value over a block: the largest power of two in
  // `count`.
  void (*hadamard)(float* values, size_t count);
  // Each eight positions share bytes, so one thread at a time may write to them.
  void (*store_kv)(const KvLayout& layout, KvRole role, const float* row, uint8_t* page, size_t position);
  void (*round_query)(float* query, size_t dims);
  void (*attend)(const KvHead& head, std::span<const PageQuery> queries);
  // Each query sees all the rows, whatever its `visible`, and is in floats for any type of keys.
  void (*attend_rows)(const KvRows& rows, std::span<const PageQuery> queries);

  // For the vision tower and encoders. round_run() writes the run that starts at `col`, from values that lie
  // `step` apart.
  void (*round_run)(const float* values, size_t step, const ShortMatrix& matrix, size_t row, size_t col);
  // Adds some bands of `in` times some tiles of `weights` to `out`, which has whole bands and tiles.
  void (*add_short_product)(const ShortMatrix& weights, size_t first_tile, size_t tiles,
                            const ShortMatrix& in, size_t first_band, size_t bands, FloatRows out);
  void (*attend_openly)(const OpenHead& head, FloatRows queries, size_t count, FloatRows out);
  void (*layer_norm)(const float* in, const float* weights, const float* biases, float epsilon, size_t count,
                     float* out);
  void (*gelu)(float* values, size_t count);        // the form with tanh
  void (*exact_gelu)(float* values, size_t count);  // the form with erf

  // For measuring the machine. Each returns a checksum, so that the work cannot be left out.
  uint32_t (*probe_reads)(const uint8_t* data, size_t bytes);  // a multiple of 256
  uint32_t (*probe_int8)(size_t multiply_adds);
};

// The kernel sets that this CPU can run, the widest first.
std::vector<const Kernels*> supported_kernels();

// The named set, or the fastest if `name` is empty. Throws if this CPU cannot run it.
const Kernels& select_kernels(std::string_view name = {});

// A name that stays the same whichever set the timing in select_kernels() picks, as they give the same bits.
inline std::string_view arithmetic_name(const Kernels& kernels) {
  return kernels.name == "neon-i8mm" ? "neon-dot" : kernels.name;
}

}  // namespace quoll
