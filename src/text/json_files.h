#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace quoll {

// Qwen4's folder has its tokenizer and chat encoder as Python, and the usual files in this one within it.
constexpr const char* kCompatibleFolder = "tokenizer-compat";

// The template in tokenizer_config.json or chat_template.json; nothing if the file or its key is absent.
// Of a list of named templates it takes the default.
std::optional<std::string> read_json_chat_template(const std::filesystem::path& path);

}  // namespace quoll
