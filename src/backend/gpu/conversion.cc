#include "backend/gpu/conversion.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "base/half.h"
#include "formats/gguf_types.h"

namespace quoll {
namespace {

enum Type : uint32_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_1 = 3,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kBF16 = 30,
  kMxfp4 = 39,
  kTypes = 64
};

constexpr size_t kBlock = 32;  // weights, in each type that is converted to

bool is_converted(const Encoding& encoding) { return encoding.scale_bytes > 0; }

// Field 0 is the scale of the span that holds `col`, and field 1 its offset.
uint16_t affine_field(const Scheme& scheme, const Panel& panel, size_t col, size_t field) {
  const size_t index = 2 * (col / scheme.span) + field;
  if (scheme.scales == Scales::kHalfPair) return panel.halves[index];
  return to_f16(scheme.scales == Scales::kBrainPair ? from_bf16(panel.halves[index])
                                                    : load_bytes<float>(panel.halves + 2 * index));
}

// The 32 codes at `col`, unchanged, as a block of Q4_1, Q5_1 or MXFP4.
void write_codes(uint32_t type, const Scheme& scheme, const Panel& panel, size_t col, uint8_t* out) {
  const uint8_t* codes = panel.codes + col;
  if (type == kMxfp4) {
    *out++ = panel.bytes[col / kBlock];
  } else {
    for (size_t field = 0; field < 2; ++field, out += 2)
      store_bytes(out, affine_field(scheme, panel, col, field));
  }
  if (type == kQ5_1) {
    uint32_t fifth_bits = 0;
    for (size_t i = 0; i < kBlock; ++i) fifth_bits |= static_cast<uint32_t>(codes[i] >> 4) << i;
    store_bytes(out, fifth_bits);
    out += sizeof fifth_bits;
  }
  constexpr uint64_t kLow = kEveryByte * 15;
  for (size_t i = 0; i < kBlock / 2; i += 8)
    store_bytes(out + i, (load_bytes<uint64_t>(codes + i) & kLow) |
                             (load_bytes<uint64_t>(codes + 16 + i) & kLow) << 4);
}

void write_q8_0(const float* values, uint8_t* out) {
  float largest = 0;
  for (size_t i = 0; i < kBlock; ++i) largest = std::max(largest, std::abs(values[i]));
  const uint16_t scale = to_f16(largest / 127);
  const float inverse = scale == 0 ? 0 : 1 / from_f16(scale);
  store_bytes(out, scale);
  for (size_t i = 0; i < kBlock; ++i) {
    const float level = std::max(0.0F, std::min(255.0F, values[i] * inverse + 128.5F));  // a NaN becomes 255
    out[2 + i] = static_cast<uint8_t>(static_cast<int>(level) ^ 128);
  }
}

}  // namespace

uint32_t gpu_type(const Encoding& encoding) {
  if (encoding.is_float())
    return encoding.family == Family::kF32 ? kF32 : encoding.family == Family::kF16 ? kF16 : kBF16;
  const Scheme& scheme = encoding.scheme;
  if (is_converted(encoding)) {
    if (scheme.levels != nullptr) return scheme.scales == Scales::kExponent ? kMxfp4 : kQ8_0;
    return scheme.bits <= 4 ? kQ4_1 : scheme.bits == 5 ? kQ5_1 : kQ8_0;
  }
  uint32_t type = 0;
  while (type < kTypes &&
         (find_gguf_encoding(type) == nullptr || find_gguf_encoding(type)->name != encoding.name))
    ++type;
  return type;
}

uint64_t gpu_bytes(const StoredMatrix& matrix) {
  if (!is_converted(matrix.encoding)) return matrix.bytes();
  return matrix.rows * matrix.cols / kBlock * find_gguf_encoding(gpu_type(matrix.encoding))->block_bytes;
}

std::span<const uint8_t> read_for_gpu(const StoredMatrix& matrix, std::vector<uint8_t>& buffer) {
  const Encoding& encoding = matrix.encoding;
  if (!is_converted(encoding)) return {matrix.read(buffer).blocks, matrix.bytes()};

  const uint32_t type = gpu_type(encoding);
  const size_t block_bytes = find_gguf_encoding(type)->block_bytes;
  buffer.resize(std::max<size_t>(buffer.size(), matrix.bytes() + gpu_bytes(matrix)));
  const StoredBytes stored = matrix.read(buffer);
  uint8_t* out = buffer.data() + matrix.bytes();
  Panel panel{};
  float values[kPanelCols];
  for (size_t first = 0; first < matrix.rows * matrix.cols; first += kPanelCols) {
    const size_t count = std::min(kPanelCols, matrix.rows * matrix.cols - first);
    if (type == kQ8_0)
      encoding.decode(encoding.advance(stored, first), count, values);
    else
      encoding.unpack(encoding.advance(stored, first), count, panel);
    for (size_t col = 0; col < count; col += kBlock, out += block_bytes)
      type == kQ8_0 ? write_q8_0(values + col, out) : write_codes(type, encoding.scheme, panel, col, out);
  }
  return {buffer.data() + matrix.bytes(), out};
}

double conversion_loss(const StoredMatrix& matrix) {
  if (!is_converted(matrix.encoding)) return 0;
  const StoredMatrix sample = matrix.slice(0, std::min<size_t>(matrix.rows, 4));
  const std::vector<float> before = sample.values();
  std::vector<float> after(before.size());
  std::vector<uint8_t> buffer;
  find_gguf_encoding(gpu_type(matrix.encoding))
      ->decode({read_for_gpu(sample, buffer).data()}, after.size(), after.data());
  double error = 0, whole = 0;
  for (size_t i = 0; i < before.size(); ++i) {
    error += std::pow(after[i] - before[i], 2);
    whole += std::pow(before[i], 2);
  }
  return whole > 0 ? std::sqrt(error / whole) : 0;
}

}  // namespace quoll
