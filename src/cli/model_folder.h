// The models below --models-dir.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace quoll {

struct FolderModel {
  std::string name;  // a folder's if the model is alone in one, else its file's
  std::filesystem::path path;
  std::filesystem::path projector;  // may be empty
  uint64_t bytes = 0;
};

// Looks three folders deep, as far as LM Studio's publisher/model/quant. Throws if `root` is no folder.
std::vector<FolderModel> models_in_folder(const std::filesystem::path& root);

// That of its file or folder; or its repository's, where the hub's cache has named it by a hash.
std::string name_of_model(const std::filesystem::path& given);

// Of all its parts; 0 if there is none.
uint64_t bytes_of_model(const std::filesystem::path& path);

}  // namespace quoll
