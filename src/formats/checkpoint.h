#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "formats/stored_matrix.h"
#include "formats/tensor.h"

namespace quoll {

// A model as it lies on disk: a GGUF file with its other parts, or a folder of safetensors files
// from Hugging Face or MLX. Opening reads and checks every header, and no weights.
class Checkpoint {
 public:
  // Skimming leaves a GGUF file's vocabulary empty, which is most of its header.
  enum class Reading { kWhole, kSkim };

  // `path` is a GGUF file (any part of a split one), a folder that holds one model, or a
  // safetensors file in such a folder.
  explicit Checkpoint(const std::filesystem::path& path, const Metadata::Table& overrides = {},
                      Reading reading = Reading::kWhole);

  bool is_gguf() const { return is_gguf_; }

  // The first GGUF part, or the folder that holds config.json and the tokenizer's files.
  const std::filesystem::path& path() const { return path_; }

  // A GGUF file's keys. For a folder, config.json with nested keys joined by dots.
  const Metadata& metadata() const { return metadata_; }

  uint64_t file_bytes() const { return file_bytes_; }

  // Those that hold tensors, in the order of the tensors' names.
  std::vector<std::shared_ptr<const File>> files() const;

  const TensorTable& tensors() const { return tensors_; }

  uint64_t parameters() const;  // in all tensors, whatever their model

  // The types that hold a fifth of the values or more, the commonest first: "Q4_K and Q5_K", "MLX 4-bit".
  std::string main_types() const;

  // Null if there is no such tensor.
  const Tensor* find(std::string_view name) const;

  // Throws if there is no such tensor.
  const Tensor& tensor(std::string_view name) const;

  // The tensor as a matrix, with all dimensions but the last merged into rows. Throws unless it has
  // this shape, dimensions of 1 aside, and an encoding that Quoll reads. An MLX tensor is joined
  // with its scales and biases, and `shape` is that of its values.
  StoredMatrix matrix(std::string_view name, const std::vector<size_t>& shape) const;

  // Reads a folder's tensor. Throws unless it has so many integers of 64 bits.
  std::vector<int64_t> integers(std::string_view name, size_t count) const;

 private:
  StoredMatrix mlx_matrix(const std::string& module, const std::vector<size_t>& shape) const;

  bool is_gguf_ = false;
  std::filesystem::path path_;
  Metadata metadata_;
  TensorTable tensors_;
  uint64_t file_bytes_ = 0;
};

}  // namespace quoll
