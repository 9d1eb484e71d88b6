#include "text/stored_template.h"

#include "base/file.h"
#include "formats/checkpoint.h"
#include "text/jinja/text.h"
#include "text/json_files.h"

namespace quoll {

std::optional<StoredTemplate> stored_template(const Checkpoint& checkpoint) {
  return checkpoint.is_gguf() ? template_in_gguf(checkpoint.metadata())
                              : template_in_folder(checkpoint.path());
}

std::optional<StoredTemplate> template_in_gguf(const Metadata& metadata) {
  const auto* source = metadata.find<std::string>("tokenizer.chat_template");
  if (source == nullptr || jinja::strip_left(*source).empty()) return std::nullopt;
  return StoredTemplate{*source, metadata.origin()};
}

std::optional<StoredTemplate> template_in_folder(const std::filesystem::path& folder) {
  for (const std::filesystem::path& place : {folder, folder / kCompatibleFolder}) {
    for (const char* name : {"chat_template.jinja", "tokenizer_config.json", "chat_template.json"}) {
      const std::filesystem::path path = place / name;
      if (std::error_code ignored; !std::filesystem::exists(path, ignored)) continue;
      const auto source = path.extension() == ".json" ? read_json_chat_template(path) : read_text_file(path);
      if (source && !jinja::strip_left(*source).empty()) return StoredTemplate{*source, path.string()};
    }
  }
  return std::nullopt;
}

}  // namespace quoll
