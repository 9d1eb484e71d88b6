#include "backend/vision.h"

#include <fmt/core.h>

#include <cmath>
#include <numbers>
#include <optional>

#include "backend/cpu/cpu.h"

namespace quoll {
namespace {

// The outputs of one task stay in the second-level cache.
constexpr size_t kMostWideTiles = 48;

FloatRows rows_from(const Activations& all, size_t row, size_t col = 0) {
  return {all.row(row) + col, static_cast<size_t>(all.row(1) - all.row(0))};
}

size_t head_floats(const VisionShape& shape, size_t patches) {
  return OpenHead{shape.head_dim(), patches, nullptr, nullptr}.floats();
}

// What one picture needs. Pages that it does not touch cost nothing.
struct VisionScratch {
  VisionScratch(const VisionShape& shape, size_t count)
      : patches(count),
        x(count * shape.width * sizeof(float), Memory::Pages::kHuge),
        keys(shape.heads * head_floats(shape, count) * sizeof(float), Memory::Pages::kHuge),
        values(keys.size(), Memory::Pages::kHuge),
        pixels(kPatchRows, shape.patch_values),
        rows(kPatchRows, shape.width),
        normed(kPatchRows, shape.width),
        heads(kPatchRows, shape.width),
        inner(kPatchRows, shape.feed_forward),
        joined(kPatchRows / kMergedPatches, kMergedPatches * shape.width),
        mixed(kPatchRows / kMergedPatches, kMergedPatches * shape.width),
        tokens(kPatchRows / kMergedPatches, shape.output) {}

  size_t patches;
  Memory x, keys, values;
  Activations pixels, rows, normed, heads, inner, joined, mixed, tokens;
};

class CpuVision final : public VisionBackend {
 public:
  CpuVision(const VisionLayout& layout, const CpuOptions& options)
      : cpu_(options),
        shape_(layout.shape),
        weights_(layout.weights.held_as<HeldVision>(
            [&](const StoredMatrix& matrix) { return cpu_.weights.add(matrix); },
            [&](const StoredMatrix& vector) { return cpu_.weights.add(vector.values()); })) {
    cpu_.finish_loading();
  }

  std::string arithmetic() const override { return fmt::format("cpu {}", cpu_.kernels.name); }

  void begin(size_t patches) override {
    s_.reset();
    if (patches > 0) s_.emplace(shape_, patches);
  }

  void embed(const Patches& patches, std::span<const float> pixels, std::span<const float> offsets) override {
    s_->pixels.copy_from(pixels);
    s_->rows.copy_from(offsets);
    size_t col = 0;
    for (const MatrixId part : weights_.patch) {
      add_floats(cpu_.weights[part], s_->pixels, col, patches.count, s_->rows);
      col += cpu_.weights[part].cols;
    }
    s_->rows.copy_to(x_of(patches));
  }

  void store_keys(size_t index, const Patches& patches) override {
    const HeldVision::Block& block = weights_.blocks[index];
    normalise(block.attention_norm, x_of(patches), patches.count);
    apply(block.key, s_->normed, patches.count, s_->heads);
    apply(block.value, s_->normed, patches.count, s_->rows);
    rotate(patches);
    const size_t dims = shape_.head_dim();
    cpu_.pool.run(shape_.heads, [&](size_t h, size_t /*thread*/) {
      const OpenHead head = head_at(h);
      for (size_t row = 0; row < patches.count; ++row) {
        const float *key = s_->heads.row(row) + h * dims, *value = s_->rows.row(row) + h * dims;
        for (size_t dim = 0; dim < dims; ++dim) head.key(patches.first + row, dim) = key[dim];
        for (size_t dim = 0; dim < dims; dim += OpenHead::kBand)
          std::copy_n(value + dim, std::min(OpenHead::kBand, dims - dim),
                      &head.value(patches.first + row, dim));
      }
    });
  }

  void run_block(size_t index, const Patches& patches) override {
    const HeldVision::Block& block = weights_.blocks[index];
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

  OpenHead head_at(size_t index) const {
    const size_t at = index * head_floats(shape_, s_->patches);
    return {shape_.head_dim(), s_->patches, s_->keys.data<float>() + at, s_->values.data<float>() + at};
  }

  void normalise(const HeldVision::Norm& norm, std::span<const float> x, size_t count) {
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

  void add_floats(const PackedMatrix& matrix, const Activations& in, size_t col, size_t count,
                  const Activations& out) {
    const size_t blocks = ceil_div(count, kMaxOperands);
    const size_t least_parts =
        std::max(ceil_div(matrix.tiles(), kMostWideTiles), ceil_div(4 * cpu_.pool.size(), blocks));
    const size_t step = round_up(ceil_div(matrix.tiles(), least_parts), 2);
    cpu_.pool.run(blocks * ceil_div(matrix.tiles(), step), [&](size_t task, size_t /*thread*/) {
      const size_t row = task % blocks * kMaxOperands, tile = task / blocks * step;
      cpu_.kernels.add_wide_product(matrix, tile, std::min(step, matrix.tiles() - tile),
                                    rows_from(in, row, col), std::min(kMaxOperands, count - row),
                                    rows_from(out, row, tile * kTileRows));
    });
  }

  void apply(const HeldVision::Linear& linear, const Activations& in, size_t count, const Activations& out) {
    cpu_.for_each_row(
        count, [&](size_t row) { std::copy_n(cpu_.weights[linear.biases], out.cols(), out.row(row)); });
    const PackedMatrix& matrix = cpu_.weights[linear.weights];
    if (matrix.encoding.is_float()) return add_floats(matrix, in, 0, count, out);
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
      cpu_.kernels.attend_openly(head_at(head), queries, std::min(OpenHead::kMaxQueries, count - row),
                                 queries);
    });
  }

  Cpu cpu_;
  const VisionShape shape_;
  const HeldVision weights_;
  std::optional<VisionScratch> s_;
};

}  // namespace

std::unique_ptr<VisionBackend> make_cpu_vision(const VisionLayout& layout, const CpuOptions& cpu) {
  return std::make_unique<CpuVision>(layout, cpu);
}

uint64_t cpu_vision_bytes(const VisionLayout& layout) {
  uint64_t bytes = 0;
  layout.weights.held_as<HeldVision>(
      [&](const StoredMatrix& matrix) {
        bytes += footprint({matrix.encoding, matrix.rows, matrix.cols});
        return MatrixId();
      },
      [&](const StoredMatrix& vector) {
        bytes += vector.cols * sizeof(float);
        return VectorId();
      });
  const uint64_t before = Memory::made_by_this_thread();
  const VisionScratch untouched(layout.shape, layout.max_patches);
  return bytes + Memory::made_by_this_thread() - before;
}

}  // namespace quoll
