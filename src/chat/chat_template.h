#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "text/prompt.h"

namespace quoll {

class Checkpoint;
class Metadata;
class Tokenizer;

namespace jinja {
class Template;
}

// Turns a conversation into a prompt. Immutable, cheap to copy, and usable from any number of threads.
class ChatTemplate {
 public:
  // The model's own template, or the built-in one if its files have none.
  explicit ChatTemplate(const Checkpoint& checkpoint);
  static ChatTemplate from_gguf(const Metadata& metadata);
  static ChatTemplate from_folder(const std::filesystem::path& folder);

  // Throws if the source does not parse. The error calls it `origin`: "the chat template in model.gguf".
  ChatTemplate(std::string source, std::string_view origin);

  // The family's ChatML, with thinking, tools, tool calls and their results.
  static ChatTemplate built_in();

  // A copy that has the variables bos_token and eos_token, which few templates need.
  ChatTemplate with_tokens_of(const Tokenizer& tokenizer) const;

  const std::string& source() const { return source_; }
  const std::string& origin() const { return origin_; }

  // `messages` is an array in the form that transformers takes: a tool call's `arguments` is an object.
  // `tools` is an array or null. `variables` is null or an object, such as {"enable_thinking": false}.
  // Throws kInvalidInput if the template refuses the conversation or fails on it.
  Prompt render(const nlohmann::ordered_json& messages, const nlohmann::ordered_json& tools,
                bool add_generation_prompt, const nlohmann::ordered_json& variables) const;

 private:
  std::string source_;
  std::string origin_;
  std::string bos_token_;
  std::string eos_token_;
  std::shared_ptr<const jinja::Template> template_;
};

}  // namespace quoll
