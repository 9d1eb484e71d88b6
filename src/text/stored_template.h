// The chat template that a model's files hold.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace quoll {

class Checkpoint;
class Metadata;

struct StoredTemplate {
  std::string source;
  std::string file;
};

// Nothing if there is none, or a blank one, which some converters write in that case.
std::optional<StoredTemplate> stored_template(const Checkpoint& checkpoint);
std::optional<StoredTemplate> template_in_gguf(const Metadata& metadata);
std::optional<StoredTemplate> template_in_folder(const std::filesystem::path& folder);

}  // namespace quoll
