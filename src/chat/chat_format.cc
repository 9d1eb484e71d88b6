#include "chat/chat_format.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "base/error.h"
#include "chat/history.h"
#include "chat/media_prompt.h"
#include "chat/tags.h"
#include "text/json.h"

namespace quoll {
namespace {

bool ends_in_reasoning(const Prompt& prompt) {
  std::string tail;
  for (auto span = prompt.rbegin(); span != prompt.rend() && span->author == Author::kTemplate; ++span)
    tail.insert(0, span->text);
  tail.erase(tail.find_last_not_of(" \n") + 1);
  return tail.ends_with("<think>");
}

// Writes the start of the reply after the generation prompt. Returns whether thinking is still open.
bool append_partial_reply(Prompt& prompt, const Message& reply, bool in_reasoning, bool bare_tags) {
  if (in_reasoning) {
    prompt.push_back({reply.reasoning, Author::kUser});
    if (reply.content.empty()) return true;
    prompt.push_back({std::string(tags::end_of_thinking(bare_tags)), Author::kTemplate});
  }
  prompt.push_back({reply.content, Author::kUser});
  return false;
}

// Throws if the template would leave out the conversation's tools, calls or results. A template's source does
// not tell, so a small conversation of the same kind is rendered, with a mark in each of these places.
void check_tool_support(const ChatTemplate& chat_template, const Conversation& conversation,
                        const Json& variables) {
  const std::vector<Message>& messages = conversation.messages;
  const bool has_tools = !conversation.tools.empty();
  const bool has_calls =
      std::ranges::any_of(messages, [](const Message& m) { return !m.tool_calls.empty(); });
  const bool has_results =
      std::ranges::any_of(messages, [](const Message& m) { return m.role == Role::kTool; });
  if (!has_tools && !has_calls && !has_results) return;

  std::vector<Message> probe;
  if (messages.front().role == Role::kSystem) probe.push_back({Role::kSystem, "Be brief."});
  probe.push_back({Role::kUser, "Go on."});
  if (has_calls || has_results) {
    probe.push_back({.role = Role::kAssistant, .tool_calls = {{"call00001", "probe_call", "{}"}}});
    probe.push_back({.role = Role::kTool, .content = "probe_result", .tool_call_id = "call00001"});
  }
  constexpr std::string_view kTools = R"([{"type": "function", "function": {"name": "probe_tool",
      "description": "A tool.", "parameters": {"type": "object", "properties": {}, "required": []}}}])";
  std::string text;
  try {
    text = joined_text(chat_template.render(
        template_messages(probe), has_tools ? parse_json(kTools, "A tool") : Json(), true, variables));
  } catch (const Error&) {
    return;  // the template says for itself what it makes of the real conversation
  }

  const auto require = [&](bool needed, std::string_view mark, std::string_view what) {
    if (needed && text.find(mark) == std::string::npos)
      throw Error(
          Code::kInvalidInput,
          "The request has {}, which {} does not show to the model. Leave them out, or restart with a "
          "--chat-template-file that supports tools.",
          what, chat_template.origin());
  };
  require(has_tools, "probe_tool", "tools");
  require(has_calls, "probe_call", "earlier tool calls");
  require(has_results, "probe_result", "tool results");
}

// The prompt from a question to the end of `reply`; empty if the template refuses it.
std::string rendered(const ChatTemplate& chat_template, const Message& reply) {
  const Message probe[] = {{Role::kUser, "Go on."}, reply};
  try {
    const std::string text =
        joined_text(chat_template.render(template_messages(probe), Json(), false, Json::object()));
    return text.substr(std::min(text.find("Go on."), text.size()));
  } catch (const Error&) {
    return "";
  }
}

// Qwen3.8's template does not look for thinking in a reply's text, and would put an empty block before it.
bool doubles_thinking(const ChatTemplate& chat_template) {
  const std::string text = rendered(chat_template, {Role::kAssistant, "<think>\nHm.\n</think>\n\nYes."});
  return text.find("Hm.") != std::string::npos && text.find(tags::kThinkEnd) < text.find("Hm.");
}

bool writes_bare_tags(const ChatTemplate& chat_template) {
  return rendered(chat_template, {.role = Role::kAssistant, .content = "Yes.", .reasoning = "Hm."})
             .find("<think>Hm.</think>Yes.") != std::string::npos;
}

ChatTemplate choose_template(const Checkpoint& checkpoint, const TemplateOptions& options) {
  if (options.source.empty()) return ChatTemplate(checkpoint);
  return {options.source, "the chat template given on the command line"};
}

}  // namespace

ChatFormat::ChatFormat(const Checkpoint& checkpoint, Tokenizer tokenizer, const TemplateOptions& options,
                       std::unique_ptr<DocumentReader> documents)
    : tokenizer_(std::move(tokenizer)),
      template_(choose_template(checkpoint, options).with_tokens_of(tokenizer_)),
      system_message_(options.system_message),
      efforts_(template_),
      splits_thinking_(doubles_thinking(template_)),
      bare_tags_(writes_bare_tags(template_)),
      documents_(std::move(documents)) {
  if (!options.kwargs.empty()) {
    const Json variables = parse_json(options.kwargs, "--chat-template-kwargs");
    if (!variables.is_object())
      throw Error(Code::kInvalidInput,
                  "--chat-template-kwargs must be a JSON object, such as {{\"enable_thinking\": false}}.");
    for (const auto& item : variables.items()) variables_[item.key()] = item.value().dump();
  }
  if (options.thinking) variables_["enable_thinking"] = *options.thinking ? "true" : "false";
}

ChatPrompt ChatFormat::render(const Conversation& conversation, MediaReader* reader,
                              const CancellationCheck& check) const {
  std::span<const Message> messages = conversation.messages;
  if (messages.empty())
    throw Error(Code::kInvalidInput, "The conversation is empty. Send at least one message.");
  const bool continued = conversation.continue_last_message;
  if (continued) messages = messages.first(messages.size() - 1);

  Json tools;
  for (const std::string& tool : conversation.tools) tools.push_back(parse_json(tool, "A tool"));
  Json variables = Json::object();
  for (const TemplateVariables* source : {&variables_, &conversation.variables})
    for (const auto& [name, value] : *source) variables[name] = parse_json(value, "A template variable");
  efforts_.settle(variables);

  check_tool_support(template_, conversation, variables);

  const bool keep_thinking = variables.value("preserve_thinking", Json()) == true &&
                             source().find("preserve_thinking") == std::string::npos;
  Json turns = template_messages(messages, {keep_thinking, splits_thinking_});
  if (!system_message_.empty() && conversation.messages.front().role != Role::kSystem)
    turns.insert(turns.begin(), Json{{"role", "system"}, {"content", system_message_}});
  Prompt prompt = template_.render(turns, tools, conversation.add_generation_prompt || continued, variables);
  unwrap_notes(prompt);
  bool in_reasoning = ends_in_reasoning(prompt);
  if (continued)
    in_reasoning = append_partial_reply(prompt, conversation.messages.back(), in_reasoning, bare_tags_);
  ChatPrompt result = conversation.attachments.empty()
                          ? ChatPrompt{.text = joined_text(prompt),
                                       .tokens = tokenizer_.encode(prompt),
                                       .warnings = conversation.warnings.all()}
                          : with_media(prompt, conversation, variables.value("add_vision_id", Json()) == true,
                                       tokenizer_, reader, *documents_, check);
  result.in_reasoning = in_reasoning;
  result.bare_tags = bare_tags_;
  for (const std::string& warning : result.warnings) spdlog::warn("{}", warning);
  return result;
}

}  // namespace quoll
