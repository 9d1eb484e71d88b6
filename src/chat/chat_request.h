// What a chat asks for, whichever API or terminal it comes from.
#pragma once

#include <optional>
#include <string>

#include "chat/conversation.h"
#include "chat/output_format.h"
#include "chat/reply_parser.h"
#include "text/json.h"

namespace quoll {

enum class ToolChoice { kAuto, kNone, kRequired };

struct ChatRequest {
  Conversation conversation;
  ToolChoice tool_choice = ToolChoice::kAuto;
  std::string function;  // with kRequired: the one that must be called, if not any
  bool parallel_calls = true;
  const Json* schema = nullptr;  // of the answer; with tools that are not required, it may be calls instead
  std::optional<size_t> thinking_budget;

  // As in ReplyFormat. Without `parse_calls`, they stay in the text.
  bool split_reasoning = true;
  bool parse_calls = true;
  bool stream_arguments = false;

  bool may_call() const { return !conversation.tools.empty() && tool_choice != ToolChoice::kNone; }

  // `in_reasoning`: its prompt ends inside the thinking block.
  ReplyFormat reply_format(bool in_reasoning) const;

  // Of the schema and the required calls; nothing if the answer is free.
  std::optional<CompiledFormat> grammar() const;
};

}  // namespace quoll
