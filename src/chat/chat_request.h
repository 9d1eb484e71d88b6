// What a chat asks for, whichever API or terminal it comes from.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "chat/chat_prompt.h"
#include "chat/conversation.h"
#include "chat/output_format.h"
#include "chat/reply_parser.h"
#include "text/json.h"

namespace quoll {

enum class ToolChoice { kAuto, kNone, kRequired };

// The model knows only plain functions, so every kind of tool is shown to it as one.
struct Tool {
  std::string name;
  std::string space;              // its namespace, if it has one
  std::string type = "function";  // as declared; "custom" takes one text, which is the parameter "input"
  bool is_strict = false;         // its calls must fit its schema
  std::string definition;         // as in Conversation::tools

  std::string full_name() const { return space.empty() ? name : space + "." + name; }
};

struct ChatRequest {
  Conversation conversation;
  std::map<std::string, Tool> tools;  // by full name, wherever in the request they are defined
  std::set<std::string> offered;      // those that are neither deferred nor removed by the conversation's end
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string function;  // with kRequired: the one that must be called, if not any
  bool parallel_calls = true;
  const Json* schema = nullptr;  // of the answer; with tools that are not required, it may be calls instead
  std::optional<size_t> thinking_budget;

  // As in ReplyFormat. Without `parse_calls`, they stay in the text.
  bool split_reasoning = true;
  bool parse_calls = true;
  bool stream_arguments = false;

  bool may_call() const { return !offered.empty() && tool_choice != ToolChoice::kNone; }

  // The tool that the model means by `name`, with or without its namespace.
  Tool called(const std::string& name) const;

  ReplyFormat reply_format(const ChatPrompt& prompt) const;

  // Of the schema and the required calls, or else of each call of a strict tool. Nothing if the reply is
  // free.
  std::optional<CompiledFormat> grammar() const;

 private:
  std::vector<std::string> strict_tools() const;
};

}  // namespace quoll
