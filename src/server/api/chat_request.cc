#include "server/api/chat_request.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/search.h"
#include "server/api/history/messages.h"

namespace quoll {
namespace {

std::optional<size_t> read_budget(const Fields& owner, const char* key) {
  const std::optional<int64_t> budget = owner.integer(key);
  if (budget && *budget < -1) owner.reject(key, "0 or more, or -1 for no limit");
  return budget.value_or(-1) < 0 ? std::nullopt : std::optional<size_t>(*budget);
}

void read_thinking(const Fields& body, const std::optional<std::string>& later_effort, ChatRequest& chat) {
  TemplateVariables& variables = chat.conversation.variables;
  const auto set = [&](const char* name, std::optional<bool> value) {
    if (value) variables[name] = *value ? "true" : "false";
  };
  // Either of these may be a plain switch.
  const auto settings = [&](const char* key) -> std::optional<Fields> {
    const Json* value = body.find(key);
    if (value == nullptr || !value->is_boolean()) return body.object(key);
    set("enable_thinking", value->get<bool>());
    return std::nullopt;
  };

  const std::optional<Fields> reasoning = settings("reasoning");
  std::optional<std::string> effort = later_effort;
  for (const std::optional<Fields>& owner : {reasoning, body.object("output_config")})
    if (!effort && owner) effort = owner->string("effort");
  if (!effort) effort = body.string("reasoning_effort");
  if (effort) variables["reasoning_effort"] = Json(*effort).dump();
  if (effort == "none" || effort == "off") set("enable_thinking", false);

  if (reasoning) {
    set("enable_thinking", reasoning->boolean("enabled"));
    chat.thinking_budget = read_budget(*reasoning, "max_tokens");
    if (const auto context = reasoning->string("context");
        context == "all_turns" || context == "current_turn")
      set("preserve_thinking", context == "all_turns");
  }
  if (const auto thinking = settings("thinking")) {
    const std::string type = thinking->string("type").value_or("enabled");
    if (type != "enabled" && type != "adaptive" && type != "between_tools" && type != "disabled")
      thinking->reject("type", "enabled, adaptive, between_tools or disabled");
    set("enable_thinking", type != "disabled");
    chat.thinking_budget = read_budget(*thinking, "budget_tokens");
  }
  const std::optional<Fields> kwargs = body.object("chat_template_kwargs");
  for (const char* name : {"enable_thinking", "preserve_thinking"}) {
    set(name, body.boolean(name));
    if (kwargs) kwargs->boolean(name);  // a template would take the string "false" as true
  }
  if (!kwargs) return;
  for (const auto& item : kwargs->json().items())
    if (!item.value().is_null()) variables[item.key()] = item.value().dump();
}

}  // namespace

ChatRequest finish_reading(const Fields& body, Reading& reading) {
  reading.tools.finish(body);
  read_thinking(body, reading.effort, reading.chat);
  return std::move(reading.chat);
}

const Json* read_output_format(const Fields& format) {
  static const Json kAnyObject{{"type", "object"}};
  const std::string type = format.string("type").value_or("text");
  if (type == "text") return nullptr;
  if (type != "json_object" && type != "json_schema")
    format.reject("type", "text, json_object or json_schema");
  const Json* schema = format.find("schema");
  if (schema == nullptr && type == "json_schema") format.reject("schema", "a JSON schema");
  return schema != nullptr ? schema : &kAnyObject;
}

Json native_fields(const Fields& body, std::initializer_list<std::string_view> consumed) {
  Json fields = Json::object();
  for (const auto& [key, value] : body.json().get_ref<const Json::object_t&>())
    if (!contains(consumed, key)) fields[key] = value;
  if (const auto extra = body.object("extra_params")) fields.update(extra->json());
  for (const char* key : {"n", "n_cmpl"})
    if (Fields(fields).integer(key).value_or(1) != 1) body.reject(key, "1 on this route");
  return fields;
}

ChatRequest read_chat_completion(const Fields& body) {
  Reading reading(body, ToolReader::Dialect::kOpenAi);
  read_messages(body, Joining::kPieces, reading);
  return finish_reading(body, reading);
}

}  // namespace quoll
