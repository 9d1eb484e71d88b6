#include "server/api/responses_request.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"

namespace quoll {
namespace {

[[noreturn]] void refuse_stored(const std::string& field) {
  throw Error(
      Code::kInvalidInput,
      "\"{}\" refers to something stored, and Quoll stores no responses. Send the whole conversation in "
      "\"input\"; the prompt cache makes that cheap.",
      field);
}

std::string full_name(const Fields& named, const std::string& space) {
  const std::optional<std::string> name = named.string("name");
  if (!name) named.reject("name", "a string");
  return space.empty() ? *name : space + "." + *name;
}

// Tools of other types, such as web search, are those that OpenAI runs or describes itself.
void read_tools(const Fields& owner, const std::string& space, ResponsesRequest& request) {
  static const Json kOneText = Json::parse(
      R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})");
  for (size_t i = 0; i < owner.array("tools").size(); ++i) {
    const Fields outer = owner.element("tools", i);
    const std::string type = outer.string("type").value_or("function");
    if (type == "namespace" && space.empty()) read_tools(outer, full_name(outer, ""), request);
    if (type != "function" && type != "custom") continue;

    const Fields tool = outer.object("function").value_or(outer);
    std::string description = space.empty() ? "" : owner.string("description").value_or("");
    append_block(description, tool.string("description").value_or(""));
    if (const auto format = tool.object("format"); format && format->string("definition"))
      append_block(description, "The input follows this grammar:\n" + *format->string("definition"));
    const std::string name = full_name(tool, space);
    request.chat.conversation.tools.push_back(
        function_tool(name, description, type == "custom" ? &kOneText : tool.find("parameters")));
    request.tools[name] = {full_name(tool, ""), space, type == "custom"};
  }
}

// The items of one turn of the assistant arrive one by one, and are one message to the template.
Message& assistant_turn(std::vector<Message>& messages, bool is_reasoning) {
  const auto has_spoken = [](const Message& last) {
    return !last.content.empty() || !last.tool_calls.empty();
  };
  if (messages.empty() || messages.back().role != Role::kAssistant ||
      (is_reasoning && has_spoken(messages.back())))
    messages.push_back({.role = Role::kAssistant});
  return messages.back();
}

void read_item(const Fields& item, Conversation& conversation) {
  std::vector<Message>& messages = conversation.messages;
  const bool only_an_id = item.find("id") != nullptr && item.find("role") == nullptr;
  const std::string type = item.string("type").value_or(only_an_id ? "item_reference" : "message");
  const std::string id = item.string("call_id").value_or("");
  if (type == "message") {
    const Role role = read_role(item);
    std::string text = read_text(item, "content", role, Joining::kBlocks, conversation);
    if (role == Role::kAssistant) return append_block(assistant_turn(messages, false).content, text);
    messages.push_back({role, std::move(text)});
  } else if (type == "reasoning") {
    std::string text = read_text(item, "content", Role::kAssistant, Joining::kBlocks, conversation);
    if (text.empty()) text = read_text(item, "summary", Role::kAssistant, Joining::kBlocks, conversation);
    if (!text.empty()) append_block(assistant_turn(messages, true).reasoning, text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    std::string arguments = type == "function_call"
                                ? read_arguments(item, "arguments")
                                : Json{{"input", item.string("input").value_or("")}}.dump();
    assistant_turn(messages, false)
        .tool_calls.push_back(
            {id, full_name(item, item.string("namespace").value_or("")), std::move(arguments)});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({.role = Role::kTool,
                        .content = read_text(item, "output", Role::kTool, Joining::kBlocks, conversation),
                        .tool_call_id = id});
  } else if (type == "item_reference") {
    refuse_stored(item.name_of("id"));
  } else if (!type.ends_with("_call") && !type.ends_with("_output") && !type.starts_with("mcp_") &&
             !type.starts_with(
                 "compaction")) {  // those come from a conversation that began with OpenAI's tools
    item.reject("type", "message, reasoning, function_call or function_call_output");
  }
}

}  // namespace

ResponsesTool ResponsesRequest::called(const std::string& name) const {
  if (const auto found = tools.find(name); found != tools.end()) return found->second;
  const auto matches = [&](const auto& entry) { return entry.second.name == name; };
  if (std::count_if(tools.begin(), tools.end(), matches) != 1) return {.name = name};
  return std::find_if(tools.begin(), tools.end(), matches)->second;
}

Json responses_native_fields(const Fields& body) {
  if (body.integer("top_logprobs").value_or(0) > 0)
    throw Error(Code::kUnsupported,
                "\"top_logprobs\" is not supported on this route. Use /v1/chat/completions.");
  Json fields = native_fields(body, {"input", "instructions", "tools", "top_logprobs"});
  if (const auto limit = body.integer("max_output_tokens")) {
    if (*limit < 0) body.reject("max_output_tokens", "0 or more");
    fields["max_tokens"] = *limit;
  }
  return fields;
}

ResponsesRequest read_responses_request(const Fields& body, const Fields& native) {
  for (const char* key : {"previous_response_id", "conversation", "prompt"})
    if (body.find(key) != nullptr) refuse_stored(key);
  if (body.boolean("background").value_or(false)) refuse_stored("background");

  ResponsesRequest request;
  Conversation& conversation = request.chat.conversation;
  std::vector<Message>& messages = conversation.messages;
  if (std::string text = read_text(body, "instructions", Role::kSystem, Joining::kBlocks, conversation);
      !text.empty())
    messages.push_back({Role::kSystem, std::move(text)});
  if (const Json* input = body.find("input"); input != nullptr && input->is_string()) {
    messages.push_back({Role::kUser, input->get<std::string>()});
  } else {
    for (size_t i = 0; i < body.array("input").size(); ++i) read_item(body.element("input", i), conversation);
  }
  if (messages.empty()) body.reject("input", "a string, or an array of at least one message");

  read_tools(body, "", request);
  read_tool_choice(native, request.chat);
  read_thinking(native, request.chat);
  if (const auto text = body.object("text"))
    if (const auto format = text->object("format")) request.chat.schema = read_output_format(*format);
  return request;
}

}  // namespace quoll
