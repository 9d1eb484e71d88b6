// The vision tower's arithmetic: products of float matrices that are large in every dimension.

// A strip is the outputs that one row keeps in registers. Two vectors halve the loads for each multiply-add.
constexpr size_t kStripTiles = kSumsInRegisters ? 2 : 1;
constexpr size_t kStrip = kStripTiles * kLanes;
constexpr size_t kBand = OpenHead::kBand;
static_assert(kBand % kFloatBlock == 0 && kMaxOperands % kBand == 0);

// For the kBand rows r: out[r][lane] (+)= sum over i < depth of strip[i][lane] * band[r * kRowStep + i *
// kStep].
template <size_t kRowStep, size_t kStep, bool kAdds>
void multiply_band(const float* strip, size_t depth, const float* band, float* out, size_t out_stride) {
  for (size_t first = 0; first < kBand; first += kFloatBlock, out += kFloatBlock * out_stride) {
    F32 sums[kFloatBlock][kStripTiles];
    QUOLL_UNROLL
    for (size_t r = 0; r < kFloatBlock; ++r) {
      QUOLL_UNROLL
      for (size_t t = 0; t < kStripTiles; ++t) sums[r][t] = splat(0.0F);
    }
    const float* factors = band + first * kRowStep;
    for (const float* terms = strip; terms < strip + depth * kStrip; terms += kStrip, factors += kStep) {
      F32 lanes[kStripTiles];
      QUOLL_UNROLL
      for (size_t t = 0; t < kStripTiles; ++t) lanes[t] = load(terms + t * kLanes);
      QUOLL_UNROLL
      for (size_t r = 0; r < kFloatBlock; ++r) {
        const F32 factor = splat(factors[r * kRowStep]);
        QUOLL_UNROLL
        for (size_t t = 0; t < kStripTiles; ++t) sums[r][t] = fma(lanes[t], factor, sums[r][t]);
      }
    }
    QUOLL_UNROLL
    for (size_t r = 0; r < kFloatBlock; ++r) {
      QUOLL_UNROLL
      for (size_t t = 0; t < kStripTiles; ++t) {
        float* to = out + r * out_stride + t * kLanes;
        store(to, kAdds ? load(to) + sums[r][t] : sums[r][t]);
      }
    }
  }
}

// So many columns of a strip stay in the first-level cache. Copied rows lie an odd number of lines apart.
constexpr size_t kSlab = 128;
constexpr size_t kSlabStride = kSlab + kLanes;

inline void widen_tile(Family type, const uint8_t* from, size_t depth, float* strip) {
  for (size_t i = 0; i < depth; ++i)
    store(strip + i * kStrip, type == Family::kF32   ? as_float(load_bits(from + i * kVectorBytes))
                              : type == Family::kF16 ? load_f16(from + i * kVectorBytes / 2)
                                                     : load_bf16(from + i * kVectorBytes / 2));
}

// A band at the edge of the output, of which only some rows and lanes exist.
inline void add_part_of_band(const float* strip, size_t depth, const float* band, size_t rows, size_t lanes,
                             FloatRows out) {
  alignas(kVectorBytes) float sums[kBand][kStrip];
  multiply_band<kSlabStride, 1, false>(strip, depth, band, sums[0], kStrip);
  for (size_t r = 0; r < rows; ++r) blend(out.first + r * out.stride, 1, sums[r], 1, lanes);
}

void add_wide_product(const PackedMatrix& matrix, size_t first_tile, size_t tiles, FloatRows in, size_t rows,
                      FloatRows out) {
  const size_t tile_bytes = matrix.tile_bytes(), col_bytes = kLanes * matrix.encoding.block_bytes;
  const size_t bands = ceil_div(rows, kBand);
  alignas(kVectorBytes) float slab[kMaxOperands][kSlabStride];
  alignas(kVectorBytes) float strip[kSlab * kStrip] = {};
  for (size_t r = rows; r < bands * kBand; ++r) std::fill_n(slab[r], kSlab, 0.0F);
  for (size_t col = 0; col < matrix.cols; col += kSlab) {
    const size_t depth = std::min(kSlab, matrix.cols - col);
    const size_t fetched =
        round_up(ceil_div(depth * col_bytes, bands), kVectorBytes);  // of a tile, by a band
    for (size_t r = 0; r < rows; ++r) std::copy_n(in.first + r * in.stride + col, depth, slab[r]);
    for (size_t tile = 0; tile < tiles; tile += kStripTiles) {
      const size_t present = std::min(kStripTiles, tiles - tile);
      const uint8_t* weights = matrix.data + (first_tile + tile) * tile_bytes + col * col_bytes;
      for (size_t t = 0; t < present; ++t)
        widen_tile(matrix.encoding.family, weights + t * tile_bytes, depth, strip + t * kLanes);
      for (size_t band = 0, row = 0; band < bands; ++band, row += kBand) {
        for (size_t t = 0; t < kStripTiles; ++t)
          for (size_t line = 0; line < fetched; line += kVectorBytes)
            prefetch(weights, (kStripTiles + t) * tile_bytes + band * fetched + line);
        float* to = out.first + row * out.stride + tile * kLanes;
        if (present == kStripTiles && row + kBand <= rows)
          multiply_band<kSlabStride, 1, true>(strip, depth, slab[row], to, out.stride);
        else
          add_part_of_band(strip, depth, slab[row], std::min(kBand, rows - row), present * kLanes,
                           {to, out.stride});
      }
    }
  }
}

// A lane is a query, so the softmax has no horizontal step and heads of 72 dimensions need no padding.
struct alignas(kVectorBytes) QueryStrip {
  float queries[OpenHead::kMaxDims][kStrip], mix[OpenHead::kMaxDims][kStrip];
  float highest[kStrip], total[kStrip];

  // Turns scores into weights, and brings what earlier spans gave to the same scale.
  void weigh(float (*scores)[kStrip], size_t positions, size_t dims) {
    for (size_t lane = 0; lane < kStrip; lane += kLanes) {
      F32 top = load(highest + lane);
      for (size_t i = 0; i < positions; ++i) top = max(top, load(scores[i] + lane));
      const F32 keep = exponential(load(highest + lane) - top);
      F32 sum = load(total + lane) * keep;
      for (size_t i = 0; i < positions; ++i) {
        const F32 weight = exponential(load(scores[i] + lane) - top);
        store(scores[i] + lane, weight);
        sum = sum + weight;
      }
      for (size_t dim = 0; dim < dims; ++dim) store(mix[dim] + lane, load(mix[dim] + lane) * keep);
      store(highest + lane, top);
      store(total + lane, sum);
    }
  }
};

void attend_openly(const OpenHead& head, FloatRows queries, size_t count, FloatRows out) {
  [[maybe_unused]] const FlushSubnormals flush;
  const size_t dims = head.dims;
  const float unit = 1 / std::sqrt(static_cast<float>(dims));
  QueryStrip all[OpenHead::kMaxQueries / kStrip];
  const std::span<QueryStrip> strips(all, ceil_div(count, kStrip));
  for (QueryStrip& strip : strips) {
    strip = {};
    std::fill_n(strip.highest, kStrip, -1e30F);
  }
  for (size_t i = 0; i < count; ++i)
    for (size_t dim = 0; dim < dims; ++dim)
      all[i / kStrip].queries[dim][i % kStrip] = unit * queries.first[i * queries.stride + dim];

  alignas(kVectorBytes) float scores[OpenHead::kSpan][kStrip];
  for (size_t first = 0; first < head.positions; first += OpenHead::kSpan) {
    const size_t positions = std::min(OpenHead::kSpan, head.positions - first);
    for (QueryStrip& strip : strips) {
      for (size_t i = 0; i < positions; i += kBand)
        multiply_band<1, kBand, false>(strip.queries[0], dims, &head.key(first + i, 0), scores[i], kStrip);
      strip.weigh(scores, positions, dims);
      for (size_t dim = 0; dim < dims; dim += kBand)
        multiply_band<1, kBand, true>(scores[0], positions, &head.value(first, dim), strip.mix[dim], kStrip);
    }
  }
  for (size_t i = 0; i < count; ++i) {
    const QueryStrip& strip = all[i / kStrip];
    const float share = 1 / strip.total[i % kStrip];
    for (size_t dim = 0; dim < dims; ++dim)
      out.first[i * out.stride + dim] = strip.mix[dim][i % kStrip] * share;
  }
}

void layer_norm(const float* in, const float* weights, const float* biases, float epsilon, size_t count,
                float* out) {
  F32 sum = splat(0.0F), squares = splat(0.0F);
  for (size_t i = 0; i < count; i += kLanes) sum = sum + load(in + i);
  const F32 mean = splat(sum_lanes(sum) / static_cast<float>(count));
  for (size_t i = 0; i < count; i += kLanes) squares = fma(load(in + i) - mean, load(in + i) - mean, squares);
  const F32 unit = splat(1 / std::sqrt(sum_lanes(squares) / static_cast<float>(count) + epsilon));
  for (size_t i = 0; i < count; i += kLanes)
    store(out + i, fma((load(in + i) - mean) * unit, load(weights + i), load(biases + i)));
}

// (1 + tanh u) / 2 = sigmoid(2u), where u = sqrt(2 / pi) (x + 0.044715 x^3)
void gelu(float* values, size_t count) {
  for (size_t i = 0; i < count; i += kLanes) {
    const F32 x = load(values + i);
    // Beyond this, the result would be a subnormal number, which slows each product that it enters.
    const F32 gate = max(splat(-40.0F), x * fma(x * x, splat(0.0713548163F), splat(1.5957691216F)));
    store(values + i, gated(x, gate));
  }
}
