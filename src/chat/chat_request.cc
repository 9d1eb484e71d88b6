#include "chat/chat_request.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace quoll {

Tool ChatRequest::called(const std::string& name) const {
  if (const auto found = tools.find(name); found != tools.end()) return found->second;
  const auto matches = [&](const auto& entry) { return entry.second.name == name; };
  if (std::count_if(tools.begin(), tools.end(), matches) != 1) return {.name = name};
  return std::find_if(tools.begin(), tools.end(), matches)->second;
}

// None if a grammar holds the whole answer.
std::vector<std::string> ChatRequest::strict_tools() const {
  std::vector<std::string> names;
  if (!may_call() || !parse_calls || schema != nullptr || tool_choice == ToolChoice::kRequired) return names;
  for (const auto& [name, tool] : tools)
    if (tool.is_strict) names.push_back(name);
  return names;
}

ReplyFormat ChatRequest::reply_format(const ChatPrompt& prompt) const {
  std::vector<std::string> definitions;
  for (const auto& [name, tool] : tools) definitions.push_back(tool.definition);
  return {.in_reasoning = prompt.in_reasoning,
          .split_reasoning = split_reasoning,
          .tools = may_call() && parse_calls ? std::make_shared<ToolTypes>(definitions) : nullptr,
          .parallel_calls = parallel_calls,
          .stream_arguments = stream_arguments,
          .repeats_opening =
              prompt.in_reasoning && !split_reasoning && parse_calls && !conversation.continue_last_message,
          .continues_reasoning =
              conversation.continue_last_message && !conversation.messages.back().reasoning.empty(),
          .bare_tags = prompt.bare_tags,
          .strict_tools = strict_tools()};
}

std::optional<CompiledFormat> ChatRequest::grammar() const {
  const bool must_call = tool_choice == ToolChoice::kRequired;
  std::vector<std::string> names = strict_tools();
  if (schema == nullptr && !must_call && names.empty()) return std::nullopt;
  OutputFormat format{.schema = must_call ? nullptr : schema,
                      .parallel_calls = parallel_calls && function.empty(),
                      .is_rest_of_call = !names.empty()};
  if (!function.empty())
    names = {function};
  else if (names.empty() && may_call())
    names.assign(offered.begin(), offered.end());

  std::vector<Json> declared;
  for (const std::string& name : names)
    declared.push_back(parse_json(tools.at(name).definition, "A tool").at("function"));
  for (const Json& one : declared) {
    const auto parameters = one.find("parameters");
    format.functions.push_back(
        {one.at("name"), parameters == one.end() || parameters->is_null() ? nullptr : &*parameters});
  }
  return compile_format(format);
}

}  // namespace quoll
