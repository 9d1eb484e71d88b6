#pragma once

#include <cstdint>
#include <filesystem>

#include "formats/metadata.h"
#include "formats/tensor.h"

namespace quoll {

struct SafetensorsFolder {
  Metadata config;  // config.json, with nested keys joined by dots
  TensorTable tensors;
  uint64_t file_bytes = 0;
};

// Reads config.json and the headers of the weight files in a Hugging Face or MLX folder.
SafetensorsFolder read_safetensors_folder(const std::filesystem::path& folder);

}  // namespace quoll
