#include "backend/vision.h"

#include <fmt/format.h>

#include <cmath>

#include "backend/ggml/backends.h"
#include "backend/ggml/runner.h"
#include "backend/ggml/weights.h"

namespace quoll::ggml {
namespace {

// Each operation is one graph. The residual stream, keys and values of the image stay on the device.
class GgmlVision final : public VisionBackend {
 public:
  GgmlVision(const VisionLayout& layout, const std::string& device, const CpuOptions& cpu)
      : shape_(layout.shape),
        device_(device),
        runner_(describe(find_device(device)), cpu.pool->size(), std::make_shared<std::mutex>()),
        parts_(layout.weights),
        x_(memory_.floats({shape_.width, layout.max_patches})),
        keys_(memory_.add(GGML_TYPE_F16, {shape_.width, layout.max_patches})),
        values_(memory_.add(GGML_TYPE_F16, {shape_.width, layout.max_patches})),
        pixels_(memory_.floats({shape_.patch_values, kPatchRows})),
        offsets_(memory_.floats({shape_.width, kPatchRows})),
        cosines_(memory_.floats({shape_.head_dim(), kPatchRows})),
        sines_(memory_.floats({shape_.head_dim(), kPatchRows})),
        tokens_(memory_.floats({shape_.output, kPatchRows / kMergedPatches})) {
    for (const StoredMatrix& matrix : parts_.matrices) weights_.add(matrix);
    for (const StoredMatrix& vector : parts_.vectors) weights_.add(vector.values(), {vector.cols});
    memory_.allocate(runner_.backend(), GGML_BACKEND_BUFFER_USAGE_ANY, "an image");
    const uint64_t graph = gpu_vision_graph_bytes(layout);
    runner_.reserve(graph, graph / 4, {});
    weights_.load(runner_.backend(), *cpu.pool);
  }

  std::string arithmetic() const override { return fmt::format("ggml {} {}", ggml_version(), device_); }

  void begin(size_t patches) override { patches_ = patches; }

  void embed(const Patches& patches, std::span<const float> pixels, std::span<const float> offsets) override {
    upload(pixels_, pixels);
    upload(offsets_, offsets);
    run("embed", 0, patches, [&](Graph& graph) {
      Tensor all = graph.first(pixels_, {shape_.patch_values, patches.count});
      Tensor sum = graph.first(offsets_, {shape_.width, patches.count});
      size_t col = 0;
      for (const MatrixId part : parts_.patch) {
        const size_t cols = extent(weights_[part], 0);
        sum = ggml_add(
            graph, ggml_mul_mat(graph, weights_[part], ggml_cont(graph, graph.columns(all, col, cols))), sum);
        col += cols;
      }
      graph.store(sum, rows_of(graph, x_, patches));
    });
  }

  void store_keys(size_t index, const Patches& patches) override {
    const VisionMap::Block& block = parts_.blocks[index];
    set_rope_factors(patches);
    run("store keys", index, patches, [&](Graph& graph) {
      Tensor normed = normalise(graph, block.attention_norm, rows_of(graph, x_, patches));
      graph.store(
          graph.reshape(rotate(graph, apply(graph, block.key, normed)), {shape_.width, patches.count}),
          rows_of(graph, keys_, patches));
      graph.store(apply(graph, block.value, normed), rows_of(graph, values_, patches));
    });
  }

  void run_block(size_t index, const Patches& patches) override {
    const VisionMap::Block& block = parts_.blocks[index];
    set_rope_factors(patches);
    run("block", index, patches, [&](Graph& graph) {
      Tensor x = rows_of(graph, x_, patches);
      Tensor queries = rotate(graph, apply(graph, block.query, normalise(graph, block.attention_norm, x)));
      x = ggml_add(graph, apply(graph, block.output, attend(graph, queries)), x);
      Tensor inner = ggml_gelu(graph, apply(graph, block.up, normalise(graph, block.mlp_norm, x)));
      graph.store(ggml_add(graph, apply(graph, block.down, inner), x), rows_of(graph, x_, patches));
    });
  }

  void merge(const Patches& patches, std::span<float> tokens) override {
    const size_t count = patches.count / kMergedPatches;
    run("merge", 0, patches, [&](Graph& graph) {
      Tensor joined = graph.reshape(normalise(graph, parts_.merger_norm, rows_of(graph, x_, patches)),
                                    {kMergedPatches * shape_.width, count});
      graph.store(
          apply(graph, parts_.merger_down, ggml_gelu_erf(graph, apply(graph, parts_.merger_up, joined))),
          graph.first(tokens_, {shape_.output, count}));
    });
    download(tokens_, tokens);
  }

 private:
  void run(const char* name, size_t block, const Patches& patches, Runner::Build build) {
    runner_.begin({patches_, patches.first, patches.count}, patches.count);
    runner_.record(name, std::move(build), block);
    runner_.start(Runner::Then::kEnd);
    runner_.wait();
  }

  Tensor rows_of(const Graph& graph, Tensor all, const Patches& patches) const {
    return graph.view(all, patches.first * all->nb[1], {shape_.width, patches.count});
  }

  Tensor normalise(const Graph& graph, const VisionMap::Norm& norm, Tensor x) const {
    return ggml_add(graph, ggml_mul(graph, ggml_norm(graph, x, shape_.norm_epsilon), weights_[norm.weights]),
                    weights_[norm.biases]);
  }

  Tensor apply(const Graph& graph, const VisionMap::Linear& linear, Tensor in) const {
    return ggml_add(graph, ggml_mul_mat(graph, weights_[linear.weights], in), weights_[linear.biases]);
  }

  // As factors for each dimension, and for its partner.
  void set_rope_factors(const Patches& patches) const {
    const size_t pairs = shape_.head_dim() / 2;
    std::vector<float> cosines(patches.turns.size()), sines(cosines.size());
    for (size_t head = 0; head < cosines.size(); head += 2 * pairs) {
      for (size_t at = head; at < head + pairs; ++at) {
        cosines[at] = cosines[at + pairs] = patches.turns[at];
        sines[at + pairs] = patches.turns[at + pairs];
        sines[at] = -sines[at + pairs];
      }
    }
    upload(cosines_, std::span(cosines));
    upload(sines_, std::span(sines));
  }

  // Gives [head_dim, heads, patches].
  Tensor rotate(const Graph& graph, Tensor rows) const {
    const size_t dim = shape_.head_dim(), count = extent(rows, 1);
    Tensor lines = graph.reshape(rows, {dim, shape_.heads * count});
    Tensor partners = graph.join(graph.columns(lines, dim / 2, dim / 2), graph.columns(lines, 0, dim / 2), 0);
    const auto times = [&](Tensor heads, Tensor factors) {
      return ggml_mul(graph, graph.reshape(heads, {dim, shape_.heads, count}),
                      graph.first(factors, {dim, 1, count}));
    };
    return ggml_add(graph, times(lines, cosines_), times(partners, sines_));
  }

  Tensor attend(const Graph& graph, Tensor queries) const {
    const size_t dim = shape_.head_dim();
    const auto by_head = [&](Tensor all) {
      return graph.view(all, 0, {dim, patches_, shape_.heads},
                        {all->nb[1], all->nb[1] / shape_.heads, all->nb[1] * patches_});
    };
    return graph.reshape(
        graph.attend(ggml_permute(graph, queries, 0, 2, 1, 3), by_head(keys_), by_head(values_), nullptr),
        {shape_.width, extent(queries, 2)});
  }

  const VisionShape shape_;
  const std::string device_;
  Runner runner_;
  Weights weights_;
  TensorSet memory_;
  const VisionMap parts_;
  Tensor x_, keys_, values_, pixels_, offsets_, cosines_, sines_, tokens_;
  size_t patches_ = 0;
};

}  // namespace

std::unique_ptr<VisionBackend> make_vision(const VisionLayout& layout, const std::string& device,
                                           const CpuOptions& cpu) {
  return std::make_unique<GgmlVision>(layout, device, cpu);
}

}  // namespace quoll::ggml
