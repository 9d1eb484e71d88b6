// The operations of the vision tower. Each takes some of an image's patches, so that a caller can do other
// work in between and memory does not grow with the square of the image.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "formats/stored_matrix.h"

namespace quoll {

constexpr size_t kMergedPatches = 4;  // a square of them becomes one token
constexpr size_t kPatchRows = 768;    // in one operation

struct VisionShape {
  size_t width = 0;
  size_t heads = 0;
  size_t feed_forward = 0;
  size_t output = 0;        // the language model's hidden size
  size_t patch_values = 0;  // channels times frames times pixels
  float norm_epsilon = 0;

  size_t head_dim() const { return width / heads; }
};

template <class Matrix, class Vector>
struct VisionParts {
  struct Linear {
    Matrix weights;
    Vector biases;
  };
  struct Norm {
    Vector weights, biases;
  };
  struct Block {
    Norm attention_norm, mlp_norm;
    Linear query, key, value, output, up, down;
  };

  std::vector<Matrix> patch;  // floats; each takes the next columns of a patch
  std::vector<Block> blocks;
  Norm merger_norm;
  Linear merger_up, merger_down;

  // The same parts as a back end holds them.
  template <class Held, class AddMatrix, class AddVector>
  Held held_as(const AddMatrix& matrix, const AddVector& vector) const {
    const auto linear = [&](const Linear& one) {
      return typename Held::Linear{matrix(one.weights), vector(one.biases)};
    };
    const auto norm = [&](const Norm& one) {
      return typename Held::Norm{vector(one.weights), vector(one.biases)};
    };
    Held held{{}, {}, norm(merger_norm), linear(merger_up), linear(merger_down)};
    for (const Matrix& part : patch) held.patch.push_back(matrix(part));
    for (const Block& b : blocks)
      held.blocks.push_back({norm(b.attention_norm), norm(b.mlp_norm), linear(b.query), linear(b.key),
                             linear(b.value), linear(b.output), linear(b.up), linear(b.down)});
    return held;
  }
};

using StoredVision = VisionParts<StoredMatrix, StoredMatrix>;
using HeldVision = VisionParts<MatrixId, VectorId>;

struct Patches {
  size_t first = 0, count = 0;  // multiples of kMergedPatches; at most kPatchRows
  // [patch][cosines, sines][head_dim / 2]. Pair j is the dimensions j and j + head_dim / 2.
  std::span<const float> turns;
};

class VisionBackend {
 public:
  virtual ~VisionBackend() = default;

  // The same for any two back ends whose results are equal bit for bit.
  virtual std::string arithmetic() const = 0;

  // Starts an image, in place of any earlier one. With 0, gives the memory of that one back.
  virtual void begin(size_t patches) = 0;

  // x = the projection of `pixels` + `offsets`, which have a row for each patch.
  virtual void embed(const Patches& patches, std::span<const float> pixels,
                     std::span<const float> offsets) = 0;

  // The keys and values of all patches come before a block runs on any.
  virtual void store_keys(size_t block, const Patches& patches) = 0;
  virtual void run_block(size_t block, const Patches& patches) = 0;

  virtual void merge(const Patches& patches, std::span<float> tokens) = 0;
};

// What a back end is made from.
struct VisionLayout {
  VisionShape shape;
  StoredVision weights;
  size_t max_patches = 0;
};

// These read the weights.
std::unique_ptr<VisionBackend> make_cpu_vision(const VisionLayout& layout, const CpuOptions& cpu);
std::unique_ptr<VisionBackend> make_gpu_vision(const VisionLayout& layout, const std::string& device,
                                               const CpuOptions& cpu);

// Weights and scratch, for the largest image.
uint64_t cpu_vision_bytes(const VisionLayout& layout);
uint64_t gpu_vision_bytes(const VisionLayout& layout);
uint64_t gpu_vision_graph_bytes(const VisionLayout& layout);  // the part for intermediate results

}  // namespace quoll
