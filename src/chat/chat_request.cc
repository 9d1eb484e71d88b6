#include "chat/chat_request.h"

#include <nlohmann/json.hpp>

namespace quoll {

ReplyFormat ChatRequest::reply_format(bool in_reasoning) const {
  return {.in_reasoning = in_reasoning,
          .split_reasoning = split_reasoning,
          .tools = may_call() && parse_calls ? std::make_shared<ToolTypes>(conversation.tools) : nullptr,
          .parallel_calls = parallel_calls,
          .stream_arguments = stream_arguments};
}

std::optional<CompiledFormat> ChatRequest::grammar() const {
  const bool must_call = tool_choice == ToolChoice::kRequired;
  if (schema == nullptr && !must_call) return std::nullopt;
  std::vector<Json> declared;
  if (may_call())
    for (const std::string& tool : conversation.tools)
      declared.push_back(parse_json(tool, "A tool").at("function"));
  OutputFormat format{.schema = must_call ? nullptr : schema,
                      .parallel_calls = parallel_calls && function.empty()};
  for (const Json& one : declared) {
    const auto parameters = one.find("parameters");
    if (function.empty() || one.at("name") == function)
      format.functions.push_back(
          {one.at("name"), parameters == one.end() || parameters->is_null() ? nullptr : &*parameters});
  }
  return compile_format(format);
}

}  // namespace quoll
