#include "model/vision_weights.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "kernels/kernels.h"
#include "model/unknown_keys.h"

namespace quoll {
namespace {

constexpr size_t kPatchArea = kPatchPixels * kPatchPixels;
constexpr PatchOrder kHuggingFaceOrder = {2 * kPatchArea, kPatchArea, kPatchPixels, 1};

// In a folder, and then those that only GGUF has.
constexpr std::string_view kKnownTowerKeys = R"(
  model_type dtype torch_dtype initializer_range depth hidden_size hidden_act intermediate_size num_heads
  in_channels patch_size spatial_merge_size temporal_patch_size out_hidden_size num_position_embeddings
  deepstack_visual_indexes rope_type rope_theta

  block_count embedding_length feed_forward_length projection_dim attention.head_count
  attention.layer_norm_epsilon image_size image_mean image_std is_deepstack_layers num_channels
  shortest_edge longest_edge image_min_pixels image_max_pixels
)";

std::string tower_prefix(const Checkpoint& checkpoint) {
  for (const std::string prefix : {"model.visual.", "vision_tower.", "visual."})
    if (checkpoint.find(prefix + "patch_embed.proj.weight") != nullptr) return prefix;
  return {};
}

// Before 0.30, Ollama's converter put the tower into the model's file, with Hugging Face's layout and nearly
// its names, and with q, k and v apart.
bool has_bundled_tower(const Checkpoint& checkpoint) {
  return checkpoint.is_gguf() && checkpoint.find("v.patch_embed.weight") != nullptr;
}

std::string bundled_name(std::string name) {
  for (const auto& [from, to] : {std::pair<std::string_view, std::string_view>{"blocks.", "blk."},
                                 {"attn.qkv", "attn_"},
                                 {"attn.proj", "attn_out"},
                                 {"patch_embed.proj", "patch_embed"}})
    if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
  return "v." + name;
}

class TowerReader {
 public:
  explicit TowerReader(const Checkpoint& checkpoint)
      : files_(checkpoint),
        keys_(checkpoint.metadata()),
        gguf_(checkpoint.is_gguf()),
        bundled_(has_bundled_tower(checkpoint)),
        section_(bundled_ ? keys_.get<std::string>("general.architecture") + ".vision."
                 : gguf_  ? "clip.vision."
                          : "vision_config.") {}

  VisionWeights read(const Config& model) {
    const size_t hidden = model.hidden;
    read_shape(hidden);
    read_patches();
    const size_t width = shape().width, inner = shape().feed_forward, joined = kMergedPatches * width;
    for (size_t i = 0; i < count("block_count", "depth", 1, 256); ++i) {
      const auto in_block = [&](const char* gguf, const char* other) {
        return name(fmt::format("v.blk.{}.{}", i, gguf), fmt::format("blocks.{}.{}", i, other));
      };
      const std::string qkv = in_block("attn_qkv", "attn.qkv");
      map_.blocks.push_back({norm(in_block("ln1", "norm1")), norm(in_block("ln2", "norm2")), third(qkv, 0),
                             third(qkv, 1), third(qkv, 2),
                             linear(in_block("attn_out", "attn.proj"), width, width),
                             linear(in_block("ffn_up", "mlp.linear_fc1"), inner, width),
                             linear(in_block("ffn_down", "mlp.linear_fc2"), width, inner)});
    }
    map_.merger_norm = norm(name("v.post_ln", "merger.norm"));
    map_.merger_up = linear(name("mm.0", "merger.linear_fc1"), joined, joined);
    map_.merger_down = linear(name("mm.2", "merger.linear_fc2"), hidden, joined);
    if (model.is_qwen4()) refuse_the_unknown();
    return std::move(result_);
  }

 private:
  StoredMatrix take(const std::string& tensor, const std::vector<size_t>& dimensions) {
    taken_.insert(tensor);
    return files_.matrix(tensor, dimensions);
  }

  // Qwen4's tower is taken to be Qwen3.5's.
  void refuse_the_unknown() const {
    refuse_unknown_keys(keys_, section_, kKnownTowerKeys);
    const auto* activation = keys_.find<std::string>(section_ + "hidden_act");
    if (activation != nullptr && *activation != "gelu_pytorch_tanh")
      keys_.reject(section_ + "hidden_act", "is not gelu_pytorch_tanh");
    if (const std::string key = section_ + "rope_parameters.rope_theta";
        keys_.number(key).value_or(1e4) != 1e4)
      keys_.reject(key, "is not 10000");
    for (const auto& entry : files_.tensors()) {
      const std::string& tensor = entry.first;
      const bool is_towers =
          gguf_ ? !bundled_ || tensor.starts_with("v.") : tensor.starts_with(tower_prefix(files_));
      const bool is_by_mlx = tensor.ends_with(".scales") || tensor.ends_with(".biases");
      if (is_towers && !taken_.contains(is_by_mlx ? tensor.substr(0, tensor.rfind('.')) + ".weight" : tensor))
        throw Error(Code::kUnsupported,
                    "{} holds the tensor {}, which has no place in the vision tower that Quoll knows. Update "
                    "Quoll.",
                    files_.path().string(), printable(tensor));
    }
  }

  VisionShape& shape() { return result_.layout.shape; }

  std::string name(const std::string& gguf, const std::string& other) const {
    return bundled_ ? bundled_name(other) : gguf_ ? gguf : tower_prefix(files_) + other;
  }

  // For the sizes that a bundled tower has no key for.
  size_t rows_of(const std::string& module, size_t step) const {
    const std::vector<size_t>& stored = files_.tensor(bundled_name(module) + ".weight").shape;
    if (stored.empty() || stored.front() == 0 || stored.front() > 65536 || stored.front() % step != 0)
      throw Error(Code::kBadFile, "{}: {} has a shape that no vision tower of Qwen3.5 to Qwen4 has.",
                  files_.path().string(), bundled_name(module));
    return stored.front();
  }

  size_t count(const char* gguf, const char* other, int64_t least, int64_t most, int64_t step = 1) const {
    const std::string key = section_ + (gguf_ ? gguf : other);
    const int64_t value = keys_.get<int64_t>(key);
    if (value < least || value > most || value % step != 0)
      keys_.reject(key, fmt::format("is {}, which no vision tower of Qwen3.5 to Qwen4 has", value));
    return static_cast<size_t>(value);
  }

  void read_colours(const std::string& key, std::array<float, 3>& colours, double least) const {
    const auto* given = keys_.find<std::vector<double>>(key);
    if (given == nullptr) return;
    if (given->size() != 3 || !std::ranges::all_of(*given, [&](double x) { return x >= least && x <= 1; }))
      keys_.reject(key, "is not three numbers between 0 and 1");
    std::ranges::copy(*given, colours.begin());
  }

  void read_shape(size_t hidden) {
    const auto* type = keys_.find<std::string>("clip.projector_type");
    const bool is_mmproj = gguf_ && !bundled_;
    const auto* deep = keys_.find<std::vector<int64_t>>(
        section_ + (is_mmproj ? "is_deepstack_layers" : "deepstack_visual_indexes"));
    const bool is_deep = deep != nullptr && (is_mmproj ? std::ranges::count(*deep, 1) > 0 : !deep->empty());
    if (!has_vision_tower(files_) || is_deep || (is_mmproj && (type == nullptr || *type != "qwen3vl_merger")))
      throw Error(
          Code::kUnsupported,
          "{} holds no vision tower of Qwen3.5 to Qwen4. Use the mmproj file that is published with the "
          "model.",
          files_.path().string());
    count("patch_size", "patch_size", kPatchPixels, kPatchPixels);
    count("spatial_merge_size", "spatial_merge_size", 2, 2);
    shape() = {.width = count("embedding_length", "hidden_size", 16, 8192, 16),
               .heads = count("attention.head_count", "num_heads", 1, 256),
               .feed_forward = bundled_ ? rows_of("blocks.0.mlp.linear_fc1", 16)
                                        : count("feed_forward_length", "intermediate_size", 16, 65536, 16),
               .output = bundled_ ? rows_of("merger.linear_fc2", 16)
                                  : count("projection_dim", "out_hidden_size", 16, 65536, 16),
               .patch_values = 3 * 2 * kPatchArea,
               .norm_epsilon = static_cast<float>(std::clamp(
                   keys_.number(section_ + "attention.layer_norm_epsilon").value_or(1e-6), 1e-12, 1.0))};
    if (shape().width % (4 * shape().heads) != 0 || shape().head_dim() > OpenHead::kMaxDims)
      throw Error(Code::kBadFile, "{}: {} heads do not suit a width of {}. Download it again.",
                  files_.path().string(), shape().heads, shape().width);
    if (shape().output != hidden)
      throw Error(
          Code::kBadFile,
          "{} is for a model with a hidden size of {}, and this one's is {}. Use the mmproj file that is "
          "published with this model.",
          files_.path().string(), shape().output, hidden);
    read_colours(section_ + "image_mean", result_.mean, 0);
    read_colours(section_ + "image_std", result_.deviation, 0.001);
  }

  void add_patch_matrix(const std::string& tensor, const std::vector<size_t>& dimensions) {
    StoredMatrix matrix = take(tensor, dimensions);
    if (!matrix.encoding.is_float())
      throw Error(Code::kUnsupported, "{}: {} is quantised. Use an F16 or BF16 file.", files_.path().string(),
                  tensor);
    matrix.cols *= matrix.rows / shape().width;
    matrix.rows = shape().width;
    map_.patch.push_back(add_matrix(matrix));
  }

  void read_patches() {
    const size_t width = shape().width;
    const std::string patch = name("v.patch_embd", "patch_embed.proj");
    const std::vector<size_t>& stored = files_.tensor(patch + ".weight").shape;
    if (bundled_) {
      result_.order = kHuggingFaceOrder;
      add_patch_matrix(patch + ".weight", {width * 3, 2, kPatchPixels, kPatchPixels});
    } else if (gguf_) {
      result_.order = {kPatchArea, 3 * kPatchArea, kPatchPixels, 1};
      for (const char* frame : {".weight", ".weight.1"})
        add_patch_matrix(patch + frame, {width, 3, kPatchPixels, kPatchPixels});
    } else if (!stored.empty() && stored.back() == 3) {  // MLX
      result_.order = {1, 3 * kPatchArea, 3 * kPatchPixels, 3};
      add_patch_matrix(patch + ".weight", {width, 2, kPatchPixels, kPatchPixels, 3});
    } else {
      result_.order = kHuggingFaceOrder;
      add_patch_matrix(patch + ".weight", {width, 3, 2, kPatchPixels, kPatchPixels});
    }
    result_.patch_bias = take(patch + ".bias", {width});
    const size_t size = bundled_ ? rows_of("pos_embed", 1)
                                 : count("image_size", "num_position_embeddings", kPatchPixels, 65536);
    result_.grid =
        gguf_ && !bundled_ ? size / kPatchPixels : static_cast<size_t>(std::lround(std::sqrt(size)));
    result_.positions =
        take(name("v.position_embd", "pos_embed") + ".weight", {result_.grid * result_.grid, width});
  }

  MatrixId add_matrix(const StoredMatrix& matrix) {
    map_.matrices.push_back(matrix);
    return static_cast<MatrixId>(map_.matrices.size() - 1);
  }

  VectorId add_vector(const StoredMatrix& vector) {
    map_.vectors.push_back(vector);
    return static_cast<VectorId>(map_.vectors.size() - 1);
  }

  VisionMap::Linear linear(const std::string& module, size_t rows, size_t cols) {
    return {add_matrix(take(module + ".weight", {rows, cols})), add_vector(take(module + ".bias", {rows}))};
  }

  VisionMap::Norm norm(const std::string& module) {
    return {add_vector(take(module + ".weight", {shape().width})),
            add_vector(take(module + ".bias", {shape().width}))};
  }

  VisionMap::Linear third(const std::string& qkv, size_t index) {
    const size_t width = shape().width;
    if (bundled_) return linear(qkv + "qkv"[index], width, width);
    const StoredMatrix weights = take(qkv + ".weight", {3 * width, width});
    StoredMatrix biases = take(qkv + ".bias", {3 * width});
    biases.cols = width;
    if (biases.cols % biases.encoding.block_weights != 0)
      throw Error(Code::kUnsupported, "{} has quantised biases. Use an F16 or BF16 file.",
                  files_.path().string());
    return {add_matrix(weights.slice(index * width, width)), add_vector(biases.slice(index, 1))};
  }

  const Checkpoint& files_;
  const Metadata& keys_;
  const bool gguf_, bundled_;
  const std::string section_;  // of its keys
  std::set<std::string> taken_;
  VisionWeights result_;
  VisionMap& map_ = result_.layout.weights;
};

}  // namespace

bool has_vision_tower(const Checkpoint& checkpoint) {
  if (has_bundled_tower(checkpoint)) return true;
  if (checkpoint.is_gguf()) return checkpoint.metadata().find_any("clip.vision.block_count") != nullptr;
  return !tower_prefix(checkpoint).empty();
}

VisionWeights find_vision_weights(const Checkpoint& checkpoint, const Config& model) {
  return TowerReader(checkpoint).read(model);
}

}  // namespace quoll
