#include "chat/chat_template.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/template.h"
#include "text/stored_template.h"
#include "text/tokenizer.h"

namespace quoll {
namespace {

using jinja::Value;
using OrderedJson = nlohmann::ordered_json;

Value user_string(std::string_view text) { return Value::string(jinja::Text(text, Author::kUser)); }

Value to_value(const OrderedJson& json, size_t depth = 0) {
  if (depth > jinja::kMaxValueDepth)
    jinja::fail("a value nests more than {} levels deep", jinja::kMaxValueDepth);
  if (json.is_string()) return user_string(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_unsigned()) return Value::integer(json.get<uint64_t>());
  if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (json.is_array()) {
    jinja::List items;
    for (const OrderedJson& item : json) items.push_back(to_value(item, depth + 1));
    return Value::list(std::move(items));
  }
  if (!json.is_object()) return Value::none();
  jinja::Entries entries;
  for (const auto& [key, item] : json.get_ref<const OrderedJson::object_t&>()) {
    entries.emplace_back(user_string(key), to_value(item, depth + 1));
  }
  return Value::mapping(std::move(entries));
}

Value read_request_part(const OrderedJson& json) {
  try {
    return to_value(json);
  } catch (const Error& error) {
    throw Error(Code::kInvalidInput, "The conversation is too large for the chat template: {}. Send less.",
                error.what());
  }
}

ChatTemplate or_built_in(std::optional<StoredTemplate> stored) {
  if (!stored) return ChatTemplate::built_in();
  return {std::move(stored->source), "the chat template in " + stored->file};
}

}  // namespace

ChatTemplate::ChatTemplate(std::string source, std::string_view origin)
    : source_(std::move(source)),
      origin_(origin),
      template_(std::make_shared<jinja::Template>(source_, origin)) {}

ChatTemplate::ChatTemplate(const Checkpoint& checkpoint)
    : ChatTemplate(or_built_in(stored_template(checkpoint))) {}

ChatTemplate ChatTemplate::from_gguf(const Metadata& metadata) {
  return or_built_in(template_in_gguf(metadata));
}

ChatTemplate ChatTemplate::from_folder(const std::filesystem::path& folder) {
  return or_built_in(template_in_folder(folder));
}

ChatTemplate ChatTemplate::with_tokens_of(const Tokenizer& tokenizer) const {
  ChatTemplate copy = *this;
  if (const auto bos = tokenizer.bos()) copy.bos_token_ = tokenizer.piece(*bos);
  if (const auto eos = tokenizer.eos()) copy.eos_token_ = tokenizer.piece(*eos);
  return copy;
}

Prompt ChatTemplate::render(const OrderedJson& messages, const OrderedJson& tools, bool add_generation_prompt,
                            const OrderedJson& variables) const {
  if (!variables.is_null() && !variables.is_object()) {
    throw Error(Code::kInvalidInput,
                R"(The chat template's variables must be an object, such as {{"enable_thinking": false}}.)");
  }
  jinja::Entries all;
  const auto define = [&](std::string_view name, Value value) {
    all.emplace_back(Value::string(name), std::move(value));
  };
  define("documents", Value::none());
  if (variables.is_object()) {
    const Value given = read_request_part(variables);
    all.insert(all.end(), given.as_entries().begin(), given.as_entries().end());
  }
  // These come last, so that no variable of the request replaces them.
  define("messages", read_request_part(messages));
  define("tools", read_request_part(tools));
  define("add_generation_prompt", Value::boolean(add_generation_prompt));
  if (!bos_token_.empty()) define("bos_token", Value::string(bos_token_));
  if (!eos_token_.empty()) define("eos_token", Value::string(eos_token_));
  return template_->render(all);
}

}  // namespace quoll
