#include "server/requests.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "server/sampling_fields.h"

namespace quoll {
namespace {

std::optional<size_t> read_max_tokens(const Fields& body, std::optional<size_t> fallback) {
  for (const char* key : {"n_predict", "max_completion_tokens", "max_tokens"}) {
    const std::optional<int64_t> limit = body.integer(key);
    if (!limit) continue;
    if (*limit < -1) body.reject(key, "0 or more, or -1 for no limit");
    return *limit == -1 ? fallback : static_cast<size_t>(*limit);
  }
  return fallback;
}

std::vector<std::string> read_stop(const Fields& body) {
  const Json* stop = body.find("stop");
  if (stop == nullptr) return {};
  if (stop->is_string()) return {stop->get<std::string>()};
  if (!stop->is_array() || !std::all_of(stop->begin(), stop->end(), std::mem_fn(&Json::is_string)))
    body.reject("stop", "a string or an array of strings");
  return stop->get<std::vector<std::string>>();
}

std::optional<size_t> read_count(const Fields& body, const char* key) {
  const std::optional<int64_t> count = body.integer(key);
  if (count && *count < 0) body.reject(key, "0 or more");
  return count;
}

// "logprobs" is a switch in chat completions and a count in text completions.
std::optional<size_t> read_logprobs(const Fields& body) {
  if (const auto count = read_count(body, "n_probs"); count.value_or(0) > 0) return count;
  const Json* logprobs = body.find("logprobs");
  if (logprobs != nullptr && !logprobs->is_boolean()) return read_count(body, "logprobs");
  const std::optional<size_t> alternatives = read_count(body, "top_logprobs");
  if (body.boolean("logprobs").value_or(false)) return alternatives.value_or(20);
  if (alternatives.value_or(0) > 0) body.reject("logprobs", "true when \"top_logprobs\" is given");
  return std::nullopt;
}

Role read_role(const Fields& message) {
  const std::string role = message.string("role").value_or("");
  if (role == "system" || role == "developer") return Role::kSystem;
  if (role == "user") return Role::kUser;
  if (role == "assistant") return Role::kAssistant;
  if (role == "tool" || role == "function") return Role::kTool;
  message.reject("role", "system, developer, user, assistant or tool");
}

// Parts are joined with nothing between them, as the family's templates do.
std::string read_content(const Fields& message) {
  const Json* content = message.find("content");
  if (content == nullptr) return {};
  if (content->is_string()) return content->get<std::string>();
  if (!content->is_array()) message.reject("content", "a string or an array of parts");
  std::string text;
  for (size_t i = 0; i < content->size(); ++i) {
    const Fields part = message.element("content", i);
    const std::string type = part.string("type").value_or("text");
    if (type != "text" && type != "refusal")
      throw Error(Code::kInvalidInput,
                  "\"{}\" is \"{:.40}\", but this server reads only text. Remove that part.",
                  part.name_of("type"), type);
    const std::optional<std::string> piece = part.string(type.c_str());
    if (!piece) part.reject(type, "a string");
    text += *piece;
  }
  return text;
}

ToolCall read_tool_call(const Fields& call) {
  const std::optional<Fields> function = call.object("function");
  if (!function) call.reject("function", "an object with a name and arguments");
  const std::optional<std::string> name = function->string("name");
  if (!name) function->reject("name", "a string");
  ToolCall result{.id = call.string("id").value_or(""), .name = *name};
  if (const Json* arguments = function->find("arguments"))
    result.arguments = arguments->is_string() ? arguments->get<std::string>() : arguments->dump();
  return result;
}

Message read_message(const Fields& fields) {
  Message message{.role = read_role(fields),
                  .content = read_content(fields),
                  .tool_call_id = fields.string("tool_call_id").value_or("")};
  if (message.role != Role::kAssistant) {
    if (fields.find("content") == nullptr && message.role != Role::kTool)
      fields.reject("content", "a string or an array of parts");
    return message;
  }
  const char* reasoning = fields.find("reasoning_content") != nullptr ? "reasoning_content" : "reasoning";
  message.reasoning = fields.string(reasoning).value_or("");
  for (size_t i = 0; i < fields.array("tool_calls").size(); ++i)
    message.tool_calls.push_back(read_tool_call(fields.element("tool_calls", i)));
  return message;
}

TemplateVariables read_template_variables(const Fields& body) {
  TemplateVariables variables;
  if (const auto effort = body.string("reasoning_effort")) {
    variables["reasoning_effort"] = Json(*effort).dump();
    if (*effort == "none") variables["enable_thinking"] = "false";
  }
  if (const auto thinking = body.boolean("enable_thinking"))
    variables["enable_thinking"] = Json(*thinking).dump();
  if (const auto kwargs = body.object("chat_template_kwargs")) {
    kwargs->boolean("enable_thinking");  // a template would take the string "false" as true
    for (const auto& item : kwargs->json().items())
      if (!item.value().is_null()) variables[item.key()] = item.value().dump();
  }
  return variables;
}

}  // namespace

GenerationFields read_generation_fields(const Fields& body, const Engine& engine) {
  GenerationFields fields{.request = engine.new_request()};
  Request& request = fields.request;
  read_sampling_fields(body, engine, request);
  read_constraint_fields(body, engine, {}, request);
  request.max_tokens = read_max_tokens(body, request.max_tokens);
  request.stop = read_stop(body);
  request.ignore_eos = body.boolean("ignore_eos").value_or(request.ignore_eos);
  request.cache_prompt = body.boolean("cache_prompt").value_or(request.cache_prompt);
  request.logprobs = read_logprobs(body);

  const char* choices = body.find("n_cmpl") != nullptr ? "n_cmpl" : "n";
  fields.choices = read_count(body, choices).value_or(1);
  if (fields.choices < 1 || fields.choices > kMaxChoices)
    body.reject(choices, fmt::format("between 1 and {}", kMaxChoices));
  fields.stream = body.boolean("stream").value_or(false);
  if (const auto options = body.object("stream_options"))
    fields.include_usage = options->boolean("include_usage").value_or(false);
  fields.timings_per_token = body.boolean("timings_per_token").value_or(false);
  fields.return_progress = body.boolean("return_progress").value_or(false);
  return fields;
}

std::vector<Token> read_tokens(const Json& value, const std::string& name, const Engine& engine,
                               AddedTokens added) {
  const auto encode = [&](const Json& text) {
    return engine.tokenizer().encode(text.get_ref<const std::string&>(), added);
  };
  if (value.is_string()) return encode(value);
  const auto is_part = [](const Json& part) { return part.is_string() || part.is_number_integer(); };
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), is_part))
    throw Error(Code::kInvalidInput, "\"{}\" must be a string, or an array of strings and token ids.", name);

  const size_t vocabulary = engine.config().vocabulary;
  std::vector<Token> tokens;
  for (const Json& part : value) {
    if (part.is_string()) {
      const std::vector<Token> more = encode(part);
      tokens.insert(tokens.end(), more.begin(), more.end());
    } else if (part.get<uint64_t>() < vocabulary) {
      tokens.push_back(part.get<Token>());
    } else {
      throw Error(Code::kInvalidInput, "\"{}\" holds the token {}, but this model's ids run from 0 to {}.",
                  name, part.dump(), vocabulary - 1);
    }
  }
  return tokens;
}

std::vector<std::vector<Token>> read_prompts(const Fields& body, const Engine& engine) {
  const Json* prompt = body.find("prompt");
  if (prompt == nullptr) body.reject("prompt", "given: a string, token ids, or an array of prompts");
  // As in llama-server, an array with an id in it is one prompt, and an array of strings is several.
  if (!prompt->is_array() || prompt->empty() ||
      std::any_of(prompt->begin(), prompt->end(), std::mem_fn(&Json::is_number)))
    return {read_tokens(*prompt, "prompt", engine)};
  std::vector<std::vector<Token>> prompts;
  for (const Json& one : *prompt)
    prompts.push_back(read_tokens(one, fmt::format("prompt[{}]", prompts.size()), engine));
  return prompts;
}

Conversation read_conversation(const Fields& body) {
  Conversation conversation{.variables = read_template_variables(body)};
  for (size_t i = 0; i < body.array("messages").size(); ++i)
    conversation.messages.push_back(read_message(body.element("messages", i)));
  if (conversation.messages.empty()) body.reject("messages", "an array of at least one message");
  for (size_t i = 0; i < body.array("tools").size(); ++i)
    conversation.tools.push_back(body.element("tools", i).json().dump());

  // A final assistant message is continued, unless the request says how the prompt ends.
  const Message& last = conversation.messages.back();
  const bool can_continue = last.role == Role::kAssistant && last.tool_calls.empty();
  const std::optional<bool> generation_prompt = body.boolean("add_generation_prompt");
  conversation.add_generation_prompt = generation_prompt.value_or(true);
  conversation.continue_last_message =
      body.boolean("continue_final_message").value_or(can_continue && !generation_prompt);
  if (conversation.continue_last_message && !can_continue)
    body.reject("continue_final_message",
                "false unless the last message is an assistant's, without tool calls");
  return conversation;
}

}  // namespace quoll
