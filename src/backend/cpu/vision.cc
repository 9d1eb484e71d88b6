#include "backend/vision.h"

#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

#include "backend/cpu/cpu.h"

namespace quoll {
namespace {

constexpr size_t kBand = ShortMatrix::kBand;
static_assert(kPatchRows % OpenHead::kSpan == 0 && kPatchRows / kMergedPatches % kBand == 0);

// The outputs of one task stay in the second-level cache.
constexpr size_t kBandsPerTask = 8, kMaxTilesPerTask = 48;

FloatRows rows_from(const Activations& all, size_t row, size_t col = 0) {
  return {all.row(row) + col, static_cast<size_t>(all.row(1) - all.row(0))};
}

void round_row(const Kernels& kernels, const float* values, const ShortMatrix& matrix, size_t row) {
  for (size_t col = 0; col < matrix.cols; col += matrix.run)
    kernels.round_run(values + col, 1, matrix, row, col);
}

// The tower's float matrices, rounded to 16-bit integers, in one block of memory. Quantised ones keep their
// size, are multiplied as the language model's are, and have no rows here.
class ShortStore {
 public:
  ShortStore(std::span<const StoredMatrix> sources, Cpu& cpu) {
    size_t bytes = 0;
    for (const StoredMatrix& source : sources) {
      matrices_.push_back({source.encoding.is_float() ? source.rows : 0, source.cols});
      bytes += matrices_.back().bytes();
    }
    memory_ = Memory(bytes, Memory::Pages::kHuge);
    uint8_t* next = memory_.data();
    for (ShortMatrix& matrix : matrices_) matrix.data = std::exchange(next, next + matrix.bytes());
    cpu.pool.run(matrices_.size(), [&](size_t index, size_t /*thread*/) {
      const ShortMatrix& matrix = matrices_[index];
      for (size_t first = 0; first < matrix.rows; first += kTileRows) {
        const std::vector<float> tile = sources[index].slice(first, kTileRows).values();
        for (size_t row = 0; row < kTileRows; ++row)
          round_row(cpu.kernels, &tile[row * matrix.cols], matrix, first + row);
      }
    });
  }

  const ShortMatrix& operator[](MatrixId id) const { return matrices_[static_cast<size_t>(id)]; }

 private:
  std::vector<ShortMatrix> matrices_;
  Memory memory_;
};

// What one image needs. Pages that it does not touch cost nothing.
struct VisionScratch {
  VisionScratch(const VisionShape& shape, size_t patches)
      : head(shape.head_dim(), patches),
        x(patches * shape.width * sizeof(float), Memory::Pages::kHuge),
        keys(shape.heads * head.keys.bytes(), Memory::Pages::kHuge),
        values(shape.heads * head.values.bytes(), Memory::Pages::kHuge),
        rounded(
            ShortMatrix{kPatchRows, std::max({shape.patch_values, shape.width, shape.feed_forward})}.bytes(),
            Memory::Pages::kHuge),
        rows(kPatchRows, shape.width),
        normed(kPatchRows, shape.width),
        heads(kPatchRows, shape.width),
        inner(kPatchRows, shape.feed_forward),
        joined(kPatchRows / kMergedPatches, kMergedPatches * shape.width),
        mixed(kPatchRows / kMergedPatches, kMergedPatches * shape.width),
        tokens(kPatchRows / kMergedPatches, shape.output) {}

  OpenHead head_at(size_t index) const {
    OpenHead one = head;
    one.keys.data = keys.data() + index * head.keys.bytes();
    one.values.data = values.data() + index * head.values.bytes();
    return one;
  }

  OpenHead head;  // without memory
  Memory x, keys, values, rounded;
  Activations rows, normed, heads, inner, joined, mixed, tokens;
};

class CpuVision final : public VisionBackend {
 public:
  CpuVision(const VisionLayout& layout, const CpuOptions& options)
      : cpu_(options),
        shape_(layout.shape),
        shorts_(layout.weights.matrices, cpu_),
        weights_(layout.weights) {
    using enum WeightStore::Residence;
    for (const StoredMatrix& matrix : std::exchange(weights_.matrices, {}))
      cpu_.weights.add(matrix, matrix.encoding.is_float() ? kFile : kMemory);
    for (const StoredMatrix& vector : std::exchange(weights_.vectors, {})) cpu_.weights.add(vector.values());
    cpu_.weights.load(cpu_.kernels, cpu_.pool);
  }

  std::string arithmetic() const override { return fmt::format("cpu {}", cpu_.kernels.name); }

  void begin(size_t patches) override {
    s_.reset();
    if (patches > 0) s_.emplace(shape_, patches);
  }

  void embed(const Patches& patches, std::span<const float> pixels, std::span<const float> offsets) override {
    s_->rows.copy_from(offsets);
    const float* first = pixels.data();
    for (const MatrixId part : weights_.patch) {
      add_product(shorts_[part], first, shape_.patch_values, patches.count, s_->rows);
      first += shorts_[part].cols;
    }
    s_->rows.copy_to(x_of(patches));
  }

  void store_keys(size_t index, const Patches& patches) override {
    const VisionMap::Block& block = weights_.blocks[index];
    normalise(block.attention_norm, x_of(patches), patches.count);
    apply(block.key, s_->normed, patches.count, s_->heads);
    apply(block.value, s_->normed, patches.count, s_->rows);
    rotate(patches);
    const size_t dims = shape_.head_dim();
    const size_t spans = ceil_div(patches.count, OpenHead::kSpan);
    cpu_.pool.run(shape_.heads * spans, [&](size_t task, size_t /*thread*/) {
      const size_t col = task / spans * dims, first = task % spans * OpenHead::kSpan;
      const OpenHead head = s_->head_at(task / spans);
      for (size_t row = first; row < std::min(patches.count, first + OpenHead::kSpan); ++row)
        cpu_.kernels.round_run(s_->heads.row(row) + col, 1, head.keys, patches.first + row, 0);
      const FloatRows values = rows_from(s_->rows, first, col);
      for (size_t dim = 0; dim < dims; ++dim)
        cpu_.kernels.round_run(values.first + dim, values.stride, head.values, dim, patches.first + first);
    });
  }

  void run_block(size_t index, const Patches& patches) override {
    const VisionMap::Block& block = weights_.blocks[index];
    const size_t count = patches.count;
    normalise(block.attention_norm, x_of(patches), count);
    apply(block.query, s_->normed, count, s_->heads);
    rotate(patches);
    attend(count);
    apply(block.output, s_->heads, count, s_->rows);
    add_rows_to(x_of(patches));

    normalise(block.mlp_norm, x_of(patches), count);
    apply(block.up, s_->normed, count, s_->inner);
    cpu_.for_each_row(count, [&](size_t row) { cpu_.kernels.gelu(s_->inner.row(row), shape_.feed_forward); });
    apply(block.down, s_->inner, count, s_->rows);
    add_rows_to(x_of(patches));
  }

  void merge(const Patches& patches, std::span<float> tokens) override {
    normalise(weights_.merger_norm, x_of(patches), patches.count);
    for (size_t row = 0; row < patches.count; ++row)
      std::copy_n(s_->normed.row(row), shape_.width,
                  s_->joined.row(row / kMergedPatches) + row % kMergedPatches * shape_.width);
    const size_t count = patches.count / kMergedPatches;
    apply(weights_.merger_up, s_->joined, count, s_->mixed);
    cpu_.for_each_row(count, [&](size_t row) {
      for (float& x : std::span(s_->mixed.row(row), s_->mixed.cols()))
        x *= 0.5F * (1 + std::erf(x / std::numbers::sqrt2_v<float>));
    });
    apply(weights_.merger_down, s_->mixed, count, s_->tokens);
    s_->tokens.copy_to(tokens);
  }

 private:
  std::span<float> x_of(const Patches& patches) const {
    return {s_->x.data<float>() + patches.first * shape_.width, patches.count * shape_.width};
  }

  void normalise(const VisionMap::Norm& norm, std::span<const float> x, size_t count) {
    cpu_.for_each_row(count, [&](size_t row) {
      cpu_.kernels.layer_norm(&x[row * shape_.width], cpu_.weights[norm.weights], cpu_.weights[norm.biases],
                              shape_.norm_epsilon, shape_.width, s_->normed.row(row));
    });
  }

  void add_rows_to(std::span<float> x) {
    cpu_.for_each_row(x.size() / shape_.width, [&](size_t row) {
      cpu_.kernels.blend(&x[row * shape_.width], 1, s_->rows.row(row), 1, shape_.width);
    });
  }

  // `in` has `count` rows, which lie `stride` apart.
  void add_product(const ShortMatrix& matrix, const float* in, size_t stride, size_t count,
                   const Activations& out) {
    const ShortMatrix rounded{count, matrix.cols, kBand, matrix.run, s_->rounded.data()};
    const size_t bands = rounded.bundles(), tiles = matrix.bundles(), blocks = ceil_div(bands, kBandsPerTask);
    cpu_.pool.run(bands, [&](size_t band, size_t /*thread*/) {
      // The last band is filled up with copies, since any other bytes might be slow numbers.
      for (size_t row = band * kBand; row < (band + 1) * kBand; ++row)
        round_row(cpu_.kernels, in + std::min(row, count - 1) * stride, rounded, row);
    });
    const size_t least_parts =
        std::max(ceil_div(tiles, kMaxTilesPerTask), ceil_div(4 * cpu_.pool.size(), blocks));
    const size_t step = round_up(ceil_div(tiles, least_parts), 2);
    cpu_.pool.run(blocks * ceil_div(tiles, step), [&](size_t task, size_t /*thread*/) {
      const auto [band, own_bands] = share(bands, blocks, task % blocks);
      const size_t tile = task / blocks * step;
      cpu_.kernels.add_short_product(matrix, tile, std::min(step, tiles - tile), rounded, band, own_bands,
                                     rows_from(out, band * kBand, tile * kTileRows));
    });
  }

  void apply(const VisionMap::Linear& linear, const Activations& in, size_t count, const Activations& out) {
    cpu_.for_each_row(
        count, [&](size_t row) { std::copy_n(cpu_.weights[linear.biases], out.cols(), out.row(row)); });
    if (shorts_[linear.weights].rows > 0)
      return add_product(shorts_[linear.weights], in.row(0), rows_from(in, 0).stride, count, out);
    cpu_.quantize(in, count);
    cpu_.project(in, count, {{linear.weights}}, out, Sink::kAdd);
  }

  void rotate(const Patches& patches) {
    const size_t pairs = shape_.head_dim() / 2;
    cpu_.for_each_row(patches.count, [&](size_t row) {
      const float *cosines = &patches.turns[2 * pairs * row], *sines = cosines + pairs;
      for (float* head = s_->heads.row(row); head < s_->heads.row(row) + shape_.width; head += 2 * pairs) {
        for (size_t j = 0; j < pairs; ++j) {
          const float a = head[j], b = head[j + pairs];
          head[j] = a * cosines[j] - b * sines[j];
          head[j + pairs] = b * cosines[j] + a * sines[j];
        }
      }
    });
  }

  // Each query is replaced by its mix of the values.
  void attend(size_t count) {
    const size_t blocks = ceil_div(count, OpenHead::kMaxQueries);
    cpu_.pool.run(shape_.heads * blocks, [&](size_t task, size_t /*thread*/) {
      const size_t head = task / blocks, row = task % blocks * OpenHead::kMaxQueries;
      const FloatRows queries = rows_from(s_->heads, row, head * shape_.head_dim());
      cpu_.kernels.attend_openly(s_->head_at(head), queries, std::min(OpenHead::kMaxQueries, count - row),
                                 queries);
    });
  }

  Cpu cpu_;
  const VisionShape shape_;
  ShortStore shorts_;
  VisionMap weights_;
  std::optional<VisionScratch> s_;
};

}  // namespace

std::unique_ptr<VisionBackend> make_cpu_vision(const VisionLayout& layout, const CpuOptions& cpu) {
  return std::make_unique<CpuVision>(layout, cpu);
}

uint64_t cpu_vision_bytes(const VisionLayout& layout) {
  uint64_t bytes = 0;
  for (const StoredMatrix& matrix : layout.weights.matrices)
    bytes += matrix.encoding.is_float() ? ShortMatrix{matrix.rows, matrix.cols}.bytes()
                                        : footprint({matrix.encoding, matrix.rows, matrix.cols});
  for (const StoredMatrix& vector : layout.weights.vectors) bytes += vector.cols * sizeof(float);
  return bytes + Memory::dry_run([&] { const VisionScratch scratch(layout.shape, layout.max_patches); });
}

}  // namespace quoll
