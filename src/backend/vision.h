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

// Where the tower's weights lie in their files, as in WeightMap.
struct VisionMap {
  struct Norm {
    VectorId weights, biases;
  };
  struct Linear {
    MatrixId weights;
    VectorId biases;
  };
  struct Block {
    Norm attention_norm, mlp_norm;
    Linear query, key, value, output, up, down;
  };

  std::vector<StoredMatrix> matrices, vectors;  // by their ids
  std::vector<MatrixId> patch;                  // floats; each takes the next columns of a patch
  std::vector<Block> blocks;
  Norm merger_norm{};
  Linear merger_up{}, merger_down{};
};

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
  VisionMap weights;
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
