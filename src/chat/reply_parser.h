// Reads a model's reply as it arrives: its thinking, its answer and its tool calls.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/tool_types.h"

namespace quoll {

struct ReplyFormat {
  bool in_reasoning = false;               // the prompt opened the thinking block; else the reply may
  bool split_reasoning = true;             // false leaves the block, with its tags, in the content
  std::shared_ptr<const ToolTypes> tools;  // null: a call is text like any other
  bool parallel_calls = true;              // false drops every call but the first
  bool stream_arguments = false;           // false holds a call back until it is complete
};

struct ReplyEvent {
  enum class Kind {
    kReasoning,
    kContent,
    kCallStart,  // `text` is the function's name
    kArguments,  // a piece of one JSON object
    kCallEnd,    // with `stream_arguments`, a call that was cut off never gets one
  };

  Kind kind;
  std::string text;

  bool operator==(const ReplyEvent&) const = default;
};

// The events, once neighbours of one kind are joined, do not depend on how the text was cut. No part of
// a tag, or of the white space that frames one, is passed on. Any text is accepted: what cannot be read
// as a call stays text.
//
//   <tool_call>\n<function=read>\n<parameter=path>\na.c\n</parameter>\n</function>\n</tool_call>
class ReplyParser {
 public:
  explicit ReplyParser(ReplyFormat format);

  // Takes more of the reply and returns what is now certain.
  std::vector<ReplyEvent> push(std::string_view text);

  // Returns what was held back. `cut_off`: a limit or a stop string ended the reply, not the model.
  std::vector<ReplyEvent> finish(bool cut_off);

  // All that has been returned so far, without any unfinished call. The calls have no ids.
  const Message& message() const { return message_; }

 private:
  enum class State { kStart, kText, kParameters, kValue, kJson, kAfterCall };
  class Lookahead;

  // The call that is being read.
  struct Draft {
    ToolCall call;
    std::vector<std::string> keys;
    bool announced = false;  // kCallStart has gone out
    size_t sent = 0;         // bytes of `call.arguments`
  };

  // The text of a parameter, or of a call that was written as JSON.
  struct Value {
    std::string text;
    ValueTypes types;
    size_t written = 0;          // bytes that are in the arguments already
    size_t open_functions = 0;   // of calls that the text quotes
    size_t open_parameters = 0;  // XML elements of that name in the text
    size_t json_depth = 0;
    bool in_string = false, escaped = false;
  };

  std::vector<ReplyEvent> run();

  // One for each state. They return false when they need more text.
  bool read_start();
  bool read_text();
  bool read_parameters();
  bool read_value();
  bool read_json();
  bool read_after_call();

  std::optional<std::string> take_call_opening(Lookahead& ahead, bool any_name) const;
  bool ends_value(Lookahead ahead) const;
  bool is_missing_key(const std::string& key) const;

  std::string_view rest() const { return std::string_view(input_).substr(position_); }
  bool at_line_start() const { return previous_ == '\n'; }
  std::string_view consume(size_t size);
  std::string_view consume_in_call(size_t size);

  void add_text(std::string_view text);
  void pass_text(std::string_view text);
  void close_thinking();

  void begin_call(std::string name);
  void write_value(bool complete);
  void end_call();
  void deliver(Draft& draft, bool complete);
  void accept_calls_in_thinking();
  void keep_as_text();
  void emit(ReplyEvent::Kind kind, std::string_view text);

  ReplyFormat format_;
  State state_;
  bool thinking_;
  bool ended_ = false;

  std::string input_;
  size_t position_ = 0;
  char previous_ = '\n';

  bool drop_breaks_;   // line breaks here only frame the tag before them
  std::string space_;  // white space that is dropped if a tag follows

  Draft draft_;
  Value value_;
  std::string call_text_;  // as the model wrote it, in case it turns out to be no call

  // A call inside the thinking block counts only if the model thinks and says nothing after it.
  std::vector<ToolCall> calls_in_thinking_;
  bool closed_after_calls_ = false;
  size_t accepted_from_thinking_ = 0;

  std::vector<ReplyEvent> events_;
  Message message_{.role = Role::kAssistant};
};

}  // namespace quoll
