// Writing keys and values to a page, and the rotation that precedes their rounding.
#pragma once

#include "kernels/body/vector.inl"

// Row i is the i-th Walsh function.
inline constexpr auto kWalsh = [] {
  std::array<std::array<float, kLanes>, kLanes> signs{};
  for (size_t row = 0; row < kLanes; ++row)
    for (size_t col = 0; col < kLanes; ++col) signs[row][col] = std::popcount(row & col) % 2 == 0 ? 1 : -1;
  return signs;
}();

void hadamard(float* values, size_t count) {
  const size_t size = size_t{1} << std::countr_zero(count);
  const F32 norm = splat(1 / std::sqrt(static_cast<float>(size)));
  for (size_t i = 0; i < count; i += kLanes) {
    F32 sum = splat(0.0F);
    for (size_t row = 0; row < kLanes; ++row)
      sum = fma(load(kWalsh[row].data()), splat(values[i + row]), sum);
    store(values + i, sum * norm);
  }
  for (size_t distance = kLanes; distance < size; distance *= 2) {
    for (size_t i = 0; i < count; i += kLanes) {
      if ((i & distance) != 0) continue;
      const F32 a = load(values + i);
      const F32 b = load(values + i + distance);
      store(values + i, a + b);
      store(values + i + distance, a - b);
    }
  }
}

inline float largest_magnitude(const float* values, size_t count) {
  F32 largest = splat(0.0F);
  for (size_t i = 0; i < count; i += kLanes)
    largest = max(largest, max(load(values + i), splat(0.0F) - load(values + i)));
  return max_lane(largest);
}

QUOLL_INLINE float reciprocal(float step) { return std::abs(step) > 1e-30F ? 1 / step : 0.0F; }

QUOLL_INLINE I32 nearest_nibbles(F32 values, float step) {
  return to_nearest(min(splat(7.0F), max(splat(-8.0F), values * splat(reciprocal(step)))));
}

// Tries both signs, as the codes reach further below zero, and steps a little finer than the extreme needs.
inline int best_factor(const float* values, size_t count, float scale) {
  const float widest = std::ceil(largest_magnitude(values, count) * reciprocal(8 * scale));
  const int first = widest < kMaxKvFactor ? static_cast<int>(widest) + 1 : kMaxKvFactor;
  int best = 0;
  float least = std::numeric_limits<float>::infinity();
  for (int size = first; size > std::max(first - 6, 0); --size) {
    for (const int factor : {size, -size}) {
      const float step = scale * static_cast<float>(factor);
      F32 squares = splat(0.0F);
      for (size_t i = 0; i < count; i += kLanes) {
        const F32 error = load(values + i) - splat(step) * to_float(nearest_nibbles(load(values + i), step));
        squares = fma(error, error, squares);
      }
      const float sum = sum_lanes(squares);
      if (sum >= least) continue;
      least = sum;
      best = factor;
    }
  }
  return best;
}

// Rounds a row to codes, and writes its scale, and its factors `step` bytes apart.
inline void round_kv(const KvLayout& layout, const float* row, int8_t* codes, uint8_t* scale_out,
                     uint8_t* factors, size_t step) {
  const bool nibbles = layout.format == KvFormat::kQ4;
  const float scale = largest_magnitude(row, layout.dims) / (nibbles ? 8 * kMaxKvFactor : 127);
  store_bytes(scale_out, scale);
  for (size_t first = 0; first < layout.dims; first += kKvFactorDims) {
    const size_t count = std::min(kKvFactorDims, layout.dims - first);
    const int factor = nibbles ? best_factor(row + first, count, scale) : 1;
    if (nibbles) factors[first / kKvFactorDims * step] = static_cast<uint8_t>(factor);
    for (size_t i = first; i < first + count; i += kLanes)
      store_i8(codes + i, nibbles ? nearest_nibbles(load(row + i), scale * static_cast<float>(factor))
                                  : to_nearest(load(row + i) * splat(reciprocal(scale))));
  }
}

// Calls `store` with each dimension of a row, its term counted over all tiles, and its lane.
template <class Store>
QUOLL_INLINE void for_each_place(size_t dims, KvRole role, size_t position, const Store& store) {
  if (role == KvRole::kKeys)
    for (size_t dim = 0; dim < dims; ++dim) store(dim, position / kLanes * dims + dim, position % kLanes);
  else
    for (size_t dim = 0; dim < dims; ++dim) store(dim, dim / kLanes * kKvPositions + position, dim % kLanes);
}

// For a layout by position.
inline void store_code_row(const KvLayout& layout, const float* row, uint8_t* out) {
  int8_t codes[kMaxHeadDim];
  round_kv(layout, row, codes, out + layout.row_scale(), out + layout.row_factors(), 1);
  if (layout.format == KvFormat::kQ8) {
    std::memcpy(out, codes, layout.dims);
    return;
  }
  for (size_t dim = 0; dim < layout.dims; ++dim) {
    uint8_t& byte = out[dim / kKvFactorDims * kLanes + dim % kLanes];
    byte = static_cast<uint8_t>(dim % kKvFactorDims < kLanes ? codes[dim] + 8 : byte | (codes[dim] + 8) << 4);
  }
}

void store_kv(const KvLayout& layout, KvRole role, const float* row, uint8_t* page, size_t position) {
  const auto store_floats = [&](const auto& convert) {
    if (layout.by_position) {
      for (size_t dim = 0, dims = layout.dims; dim < dims; ++dim) {
        const auto value = convert(row[dim]);
        store_bytes(page + sizeof value * (position * dims + dim), value);
      }
      return;
    }
    for_each_place(layout.dims, role, position, [=](size_t dim, size_t term, size_t lane) {
      const auto value = convert(row[dim]);
      store_bytes(page + sizeof value * (term * kLanes + lane), value);
    });
  };
  if (layout.format == KvFormat::kF32) return store_floats([](float value) { return value; });
  if (layout.format == KvFormat::kF16) return store_floats([](float value) { return to_f16(value); });
  if (layout.format == KvFormat::kBF16) return store_floats([](float value) { return to_bf16(value); });
  if (layout.by_position) return store_code_row(layout, row, page + position * layout.row_bytes());

  int8_t codes[kMaxHeadDim];
  round_kv(layout, row, codes, page + layout.scales() + position * sizeof(float),
           page + layout.factors() + position, kKvPositions);
  const bool nibbles = layout.format == KvFormat::kQ4;
  for_each_place(layout.dims, role, position, [&](size_t dim, size_t term, size_t lane) {
    uint8_t* pair = page + term / (nibbles ? 8 : 4) * kVectorBytes + 4 * lane + 2 * (term % 2);
    if (nibbles) {
      uint8_t& byte = pair[term / 4 % 2];
      const size_t shift = 4 * (term / 2 % 2);
      byte = static_cast<uint8_t>((byte & (0xF0 >> shift)) | (codes[dim] & 15) << shift);
    } else {
      pair[term / 2 % 2] = static_cast<uint8_t>(codes[dim]);
    }
  });
}
