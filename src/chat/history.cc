#include "chat/history.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "chat/tags.h"

namespace quoll {
namespace {

// No client's text holds the wrapping, since no client ever sees its random part.
struct Wrapping {
  Wrapping() {
    const std::string mark = random_mark();
    before = "<tool_response>" + mark;
    after = mark + "</tool_response>";
  }

  std::string before, after;
};

const Wrapping& wrapping() {
  static const Wrapping kWrapping;
  return kWrapping;
}

bool is_wrapped_in(std::string_view text, std::string_view opening, std::string_view closing) {
  text = trimmed(text);
  return text.starts_with(opening) && text.ends_with(closing);
}

// A client sends a malformed call again with every later turn, so refusing it would end the
// conversation for good. It is shown without arguments.
Json call_arguments(const ToolCall& call) {
  try {
    Json arguments = parse_json(call.arguments, "A tool call");
    if (arguments.is_string())
      arguments = parse_json(arguments.get<std::string>(), "A tool call");  // encoded twice
    return arguments.is_object() ? arguments : Json::object();
  } catch (const Error&) {
    return Json::object();
  }
}

// A block that was cut off is all thinking.
void move_thinking(std::string_view content, Json& message) {
  size_t end = content.starts_with(tags::kThinkEnd) ? 0 : content.find("\n</think>\n\n");
  end = std::min(content.find(tags::kThinkEnd, end == std::string_view::npos ? 0 : end), content.size());
  std::string_view thinking = trimmed(content.substr(0, end));
  if (thinking.starts_with(tags::kThink)) thinking.remove_prefix(tags::kThink.size());
  message["reasoning_content"] = trimmed(thinking);
  message["content"] = trimmed(content.substr(std::min(end + tags::kThinkEnd.size(), content.size())));
}

Json assistant_message(const Message& message, bool split_thinking) {
  Json out{{"role", "assistant"}, {"content", message.content}};
  // Without this key the template takes all before any "</think>" for thinking, even in an answer about that
  // tag.
  const std::string_view content = message.content;
  const bool holds_thinking = trimmed(content).starts_with("<think>") || content.starts_with("</think>\n") ||
                              content.find("\n</think>\n\n") != std::string_view::npos;
  if (!message.reasoning.empty() || !holds_thinking) out["reasoning_content"] = message.reasoning;
  if (holds_thinking && message.reasoning.empty() && split_thinking) move_thinking(content, out);
  for (const ToolCall& call : message.tool_calls)
    out["tool_calls"].push_back({{"id", call.id},
                                 {"type", "function"},
                                 {"function", {{"name", call.name}, {"arguments", call_arguments(call)}}}});
  return out;
}

// A prompt shows no ids, so the model pairs results with calls by their order. Clients may send them in the
// order in which they finished.
std::vector<const Message*> with_results_in_order(std::span<const Message> messages) {
  std::vector<const Message*> ordered;
  for (const Message& message : messages) ordered.push_back(&message);
  for (auto caller = ordered.begin(); caller != ordered.end(); ++caller) {
    const std::vector<ToolCall>& calls = (*caller)->tool_calls;
    if (calls.size() < 2) continue;
    std::unordered_map<std::string_view, size_t> places;
    for (size_t i = 0; i < calls.size(); ++i) places.emplace(calls[i].id, i);
    const auto end = std::find_if(caller + 1, ordered.end(),
                                  [](const Message* next) { return next->role != Role::kTool; });
    const auto is_known = [&](const Message* result) { return places.contains(result->tool_call_id); };
    if (places.size() < calls.size() || !std::all_of(caller + 1, end, is_known)) continue;
    std::stable_sort(caller + 1, end, [&](const Message* a, const Message* b) {
      return places.at(a->tool_call_id) < places.at(b->tool_call_id);
    });
  }
  return ordered;
}

}  // namespace

Json template_messages(std::span<const Message> messages, HistoryHelp help) {
  Json out = Json::array();

  // Templates allow one system message, so the leading ones are joined.
  std::string instructions;
  const size_t count = messages.size();
  for (; !messages.empty() && messages.front().role == Role::kSystem; messages = messages.subspan(1)) {
    const std::string& text = messages.front().content;
    instructions += instructions.empty() || text.empty() ? text : "\n\n" + text;
  }
  if (messages.size() < count) out.push_back({{"role", "system"}, {"content", instructions}});
  const size_t first_turn = out.size();

  bool asked = false, after_result = false;
  for (const Message* message : with_results_in_order(messages)) {
    if (message->role == Role::kAssistant) {
      out.push_back(assistant_message(*message, help.split_thinking));
      after_result = false;
      continue;
    }
    if (message->role == Role::kTool) {
      out.push_back({{"role", "tool"}, {"content", message->content}});
      if (!message->tool_call_id.empty()) out.back()["tool_call_id"] = message->tool_call_id;
      after_result = true;
      continue;
    }
    // Agents put reminders after a tool's result, in the user's name.
    const std::string& text = message->content;
    const bool note = message->role == Role::kSystem || (help.keep_thinking && asked) ||
                      (after_result && is_wrapped_in(text, "<system-reminder>", "</system-reminder>"));
    out.push_back(
        {{"role", "user"},
         {"content", note ? wrapping().before + std::string(trimmed(text)) + wrapping().after : text}});
    asked = asked || (!note && !is_wrapped_in(text, "<tool_response>", "</tool_response>"));
  }

  // The stock template refuses a history without a question, and opens no turn for a result that comes first.
  if (!asked || messages.front().role == Role::kTool)
    out.insert(out.begin() + static_cast<ptrdiff_t>(first_turn), Json{{"role", "user"}, {"content", ""}});
  return out;
}

void unwrap_notes(Prompt& prompt) {
  for (Span& span : prompt)
    for (const std::string* part : {&wrapping().before, &wrapping().after})
      for (size_t at = 0; (at = span.text.find(*part, at)) != std::string::npos;)
        span.text.erase(at, part->size());
}

}  // namespace quoll
