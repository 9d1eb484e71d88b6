#include "formats/checkpoint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/search.h"
#include "formats/gguf.h"
#include "formats/mlx_types.h"
#include "formats/safetensors.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;

// The GGUF model in a folder, or the folder itself if it holds a safetensors model.
fs::path find_model_in(const fs::path& folder) {
  std::error_code failure;
  std::set<std::string> ggufs;
  bool has_safetensors = false;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, failure)) {
    const fs::path& path = entry.path();
    const std::string name = path.filename().string();
    const bool companion = name.starts_with(".") || name.starts_with("mtp-") ||
                           name.find("mmproj") != std::string::npos || name.starts_with("imatrix");
    if (path.extension() == ".gguf" && !companion) ggufs.insert(first_gguf_part(path).string());
    has_safetensors |= path.extension() == ".safetensors";
  }
  if (failure)
    throw Error(Code::kSystem, "Cannot list {}: {}. Check its permissions.", folder.string(),
                failure.message());
  const bool has_config = fs::exists(folder / "config.json", failure);
  if (has_config && (has_safetensors || ggufs.empty())) return folder;
  if (ggufs.size() == 1) return *ggufs.begin();
  if (ggufs.empty())
    throw Error(Code::kNotFound,
                "{} holds neither a GGUF model nor a config.json. Name a GGUF file, or a folder with "
                "config.json and safetensors files.",
                folder.string());
  throw Error(Code::kInvalidInput, "{} holds several models. Name one of them: {}.", folder.string(),
              fmt::join(ggufs, ", "));
}

std::vector<size_t> without_ones(std::vector<size_t> shape) {
  std::erase(shape, 1);
  return shape;
}

void require_shape(std::string_view name, const Tensor& tensor, const std::vector<size_t>& shape) {
  if (without_ones(tensor.shape) != without_ones(shape))
    throw Error(Code::kBadFile,
                "{}: tensor {} has the shape [{}], but the model's configuration calls for [{}]. Download or "
                "convert the model again.",
                tensor.file->path().string(), name, fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
}

size_t row_count(const std::vector<size_t>& shape) {
  return element_count(std::span(shape).first(shape.size() - 1)).value_or(0);
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& path, const Metadata::Table& overrides, Reading reading)
    : path_(path) {
  std::error_code ignored;
  if (path.extension() == ".safetensors" || path.filename() == "config.json") {
    const File must_exist(path);
    path_ = path.has_parent_path() ? path.parent_path() : ".";
  }
  if (fs::is_directory(path_, ignored)) path_ = find_model_in(path_);
  is_gguf_ = !fs::is_directory(path_, ignored);
  if (is_gguf_) {
    Gguf gguf = read_gguf(path_, reading == Reading::kSkim);
    path_ = gguf.path;
    metadata_ = std::move(gguf.metadata);
    tensors_ = std::move(gguf.tensors);
    file_bytes_ = gguf.file_bytes;
  } else {
    SafetensorsFolder folder = read_safetensors_folder(path_);
    metadata_ = std::move(folder.config);
    tensors_ = std::move(folder.tensors);
    file_bytes_ = folder.file_bytes;
  }
  metadata_.override_with(overrides);
}

std::vector<std::shared_ptr<const File>> Checkpoint::files() const {
  std::vector<std::shared_ptr<const File>> all;
  for (const auto& named : tensors_)
    if (!contains(all, named.second.file)) all.push_back(named.second.file);
  return all;
}

const Tensor* Checkpoint::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

const Tensor& Checkpoint::tensor(std::string_view name) const {
  const Tensor* found = find(name);
  if (found == nullptr)
    throw Error(Code::kBadFile, "{}: tensor {} is missing. Download or convert the whole model again.",
                path_.string(), name);
  return *found;
}

StoredMatrix Checkpoint::matrix(std::string_view name, const std::vector<size_t>& shape) const {
  const Tensor& stored = tensor(name);
  constexpr std::string_view kSuffix = ".weight";
  if (stored.type == "U32" && name.ends_with(kSuffix))
    return mlx_matrix(std::string(name.substr(0, name.size() - kSuffix.size())), shape);
  if (stored.encoding == nullptr)
    throw Error(Code::kUnsupported,
                "{}: tensor {} has the type {}, which Quoll does not read. Use another quantisation of the "
                "model, such as Q4_K_M or BF16.",
                stored.file->path().string(), name, stored.type);
  require_shape(name, stored, shape);
  return {*stored.encoding, row_count(shape), shape.back(), {stored.file, stored.offset}};
}

std::vector<int64_t> Checkpoint::integers(std::string_view name, size_t count) const {
  const Tensor& stored = tensor(name);
  require_shape(name, stored, {count});
  if (stored.type != "I64")
    throw Error(Code::kBadFile, "{}: tensor {} is {}, and must be I64 to be exact. Convert the model again.",
                stored.file->path().string(), name, stored.type);
  std::vector<int64_t> values(count);
  stored.file->read(stored.offset, {reinterpret_cast<uint8_t*>(values.data()), count * sizeof(int64_t)});
  return values;
}

// MLX packs several weights into a U32, and keeps their scales in tensors of their own.
uint64_t Checkpoint::parameters() const {
  double count = 0;
  for (const auto& [name, tensor] : tensors_) {
    if (name.ends_with(".scales") || name.ends_with(".biases") || tensor.type == "I64") continue;
    const double bits = metadata_.number("quantization." + name.substr(0, name.rfind('.')) + ".bits")
                            .value_or(metadata_.number("quantization.bits").value_or(32));
    count += static_cast<double>(element_count(tensor.shape).value_or(0)) *
             (tensor.type == "U32" ? 32 / std::max(bits, 1.0) : 1);
  }
  return static_cast<uint64_t>(std::min(count, 0x1p63));
}

std::string Checkpoint::main_types() const {
  if (const auto bits = metadata_.number("quantization.bits")) return fmt::format("MLX {}-bit", *bits);
  std::map<std::string, uint64_t> counts;
  uint64_t total = 0;
  for (const auto& [name, tensor] : tensors_) {
    const uint64_t values = element_count(tensor.shape).value_or(0);
    counts[tensor.type] += values;
    total += values;
  }
  std::vector<std::pair<std::string, uint64_t>> types(counts.begin(), counts.end());
  std::ranges::stable_sort(types, std::greater(), &std::pair<std::string, uint64_t>::second);
  std::string text;
  for (const auto& [type, values] : types)
    if (text.empty() || values >= total / 5) text += (text.empty() ? "" : " and ") + printable(type);
  return text;
}

StoredMatrix Checkpoint::mlx_matrix(const std::string& module, const std::vector<size_t>& shape) const {
  const auto has_settings = [&](const std::string& prefix) {
    return std::ranges::any_of(std::array{"bits", "group_size", "mode"},
                               [&](const char* key) { return metadata_.find_any(prefix + key) != nullptr; });
  };
  std::string settings = has_settings("quantization.") ? "quantization." : "quantization_config.";
  if (!has_settings(settings)) metadata_.reject("quantization", "is missing");
  // A module's own entry replaces the model's whole. What it omits or leaves null takes MLX's default.
  if (has_settings(settings + module + ".")) settings += module + ".";
  const auto* stated_mode = metadata_.find<std::string>(settings + "mode");
  const std::string mode = stated_mode != nullptr ? *stated_mode : "affine";
  const auto setting = [&](const char* key, size_t fallback) {
    const auto* stated = metadata_.find<int64_t>(settings + key);
    return stated != nullptr ? static_cast<size_t>(*stated) : fallback;
  };
  const size_t bits = setting("bits", 4);
  const size_t group = setting("group_size", mode == "affine" ? 64 : mode == "nvfp4" ? 16 : 32);
  const Tensor& scales = tensor(module + ".scales");
  const std::optional<Encoding> encoding = find_mlx_encoding(mode, bits, group, scales.type);
  const size_t cols = shape.back();
  if (!encoding || cols % 32 != 0 || cols % group != 0)
    throw Error(
        Code::kUnsupported,
        "{}: {} is quantised as {} with {} bits, groups of {} and {} scales, which Quoll does not read "
        "in rows of {}. Use an affine (2 to 8 bits), mxfp4 or nvfp4 conversion.",
        metadata_.origin(), module, printable(mode), bits, group, scales.type, cols);

  const auto place = [&](const char* part, size_t row_length, std::string_view type) {
    const std::string name = module + part;
    const Tensor& stored = tensor(name);
    std::vector<size_t> expected = shape;
    expected.back() = row_length;
    require_shape(name, stored, expected);
    if (stored.type != type)
      throw Error(Code::kBadFile, "{}: tensor {} is {}, but its scales are {}. Convert the model again.",
                  stored.file->path().string(), name, stored.type, type);
    return StoredMatrix::Place{stored.file, stored.offset};
  };
  StoredMatrix matrix{*encoding, row_count(shape), cols, place(".weight", cols * bits / 32, "U32"),
                      place(".scales", cols / group, scales.type)};
  if (encoding->bias_bytes > 0) matrix.biases = place(".biases", cols / group, scales.type);
  return matrix;
}

}  // namespace quoll
