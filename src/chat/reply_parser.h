// Reads a model's reply as it arrives: its thinking, its answer and its tool calls.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/conversation.h"
#include "chat/markdown_code.h"
#include "chat/stop_strings.h"
#include "chat/tags.h"
#include "chat/tool_types.h"

namespace quoll {

struct Grammar;

struct ReplyFormat {
  bool in_reasoning = false;               // the prompt opened the thinking block; else the reply may
  bool split_reasoning = true;             // false leaves the block, with its tags, in the content
  std::shared_ptr<const ToolTypes> tools;  // null: a call is text like any other
  bool parallel_calls = true;              // false drops every call but the first
  bool stream_arguments = false;           // false holds a call back until it is complete
  bool may_think = true;                   // false for text that is no chat: <think> is text like any other
  bool is_constrained = false;             // a grammar holds the answer, so nothing before it is a call
  bool repeats_opening = false;            // the content starts with the prompt's <think>
  bool continues_reasoning = false;        // the prompt ends inside the thinking's own text

  // Qwen4's rules. No line breaks frame a thinking block. </think> and <tool_call> count only as tokens, and
  // then always; a call's inner tags not in the middle of a line.
  bool bare_tags = false;

  // A call of one of these counts only if it matches the grammar, from the function's name on.
  std::vector<std::string> strict_tools;
  std::shared_ptr<const Grammar> strict_grammar;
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

// Without any unfinished call. The calls have no ids.
Message message_of(std::span<const ReplyEvent> events);

// The events, once neighbours of one kind are joined, do not depend on how the text was cut. No part of
// a tag, or of the white space that frames one, is passed on. Any text is accepted: what cannot be read
// as a call stays text, and so does a tag in Markdown code.
//
//   <tool_call>\n<function=read>\n<parameter=path>\na.c\n</parameter>\n</function>\n</tool_call>
class ReplyParser {
 public:
  // Stop strings match only the answer: no thinking, and no call.
  explicit ReplyParser(ReplyFormat format, std::vector<std::string> stop_strings = {});

  // Takes more of the reply and returns what is now certain. Its last `token_bytes` are an added token's.
  std::vector<ReplyEvent> push(std::string_view text, size_t token_bytes = 0);

  // Returns what was held back. `cut_off`: a limit ended the reply, not the model.
  std::vector<ReplyEvent> finish(bool cut_off);

  // Once this is set, nothing more is returned.
  const std::optional<std::string>& stop_string() const { return stop_strings_.found(); }

  const std::vector<ToolCall>& calls() const { return calls_; }           // that have been returned whole
  const std::vector<std::string>& warnings() const { return warnings_; }  // on what was left out or changed

  // Where the reply stands, for the choice of its next token. Text that is held back counts.
  bool is_thinking() const;
  bool is_calling() const;     // in a call, or just after one
  bool awaits_answer() const;  // only white space has followed the thinking block
  bool at_line_start() const { return previous_ == '\n'; }
  bool would_end_with_call() const;

  // If `piece` would close the thinking block, the number of its bytes up to the end of the tag.
  std::optional<size_t> closing_part(std::string_view piece) const;

  // If a call of a strict tool has just begun, its text for that grammar.
  std::optional<std::string> strict_call() const;

  // The next </think> is not the model's own, and so is not quoted.
  void expect_closing() { closing_is_forced_ = true; }

 private:
  enum class State { kStart, kText, kParameters, kValue, kJson, kAfterCall };
  using Lookahead = tags::Lookahead;

  // The call that is being read.
  struct PartialCall {
    ToolCall call;
    std::vector<std::string> keys;
    bool announced = false;  // kCallStart has gone out
    size_t sent = 0;         // bytes of `call.arguments`
    bool has_ignored_value = false;
    size_t body = 0;  // where in `call_text_` its function's tag ends
  };

  // Of a scout, on the tag that it started at.
  struct Verdict {
    bool is_quoted = false;
    size_t bytes_after = 0;  // of the input, after the code that quotes it
  };

  // The text of a parameter, or of a call that was written as JSON.
  struct Value {
    std::string key, text;
    ValueTypes types;
    bool is_ignored = false;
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
  bool is_opening_call() const;
  bool may_be_tag() const;
  bool abandons_call(const Lookahead& ahead) const;
  bool ends_value(Lookahead ahead) const;
  bool resembles_markup(std::string_view name) const;
  bool call_follows(Lookahead ahead, bool closed) const;
  std::optional<std::string> take_misspelt_parameter(Lookahead& ahead) const;
  bool is_missing_key(const std::string& key) const;

  std::string_view rest() const { return std::string_view(input_).substr(position_); }
  std::string_view consume(size_t size);
  std::string_view consume_in_call(size_t size);

  std::optional<bool> take_if_quoted(bool ends_thinking);
  std::optional<bool> is_end_of_thinking_quoted(bool in_open_code) const;
  void follow_code(std::string_view text, size_t gap = 0);
  void note_change(MarkdownCode::Change change, size_t bytes_after);
  const ReplyParser& assumed() const { return scout_.empty() ? *this : scout_.front(); }

  void add_text(std::string_view text);
  void pass_text(std::string_view text);
  void pass_answer(std::string_view text);
  void close_thinking();

  void begin_call(std::string name);
  void begin_value(std::string key);
  void write_value(bool complete);
  std::string text_from_name() const;
  void end_call();
  void deliver(PartialCall& partial, bool complete);
  void accept_calls_in_thinking();
  void keep_as_text(
      const char* warning = "The model broke off inside a tool call, so that is returned as text.");
  void warn(const char* text);
  void emit(ReplyEvent::Kind kind, std::string_view text);

  ReplyFormat format_;
  State state_;
  bool thinking_;
  bool ended_ = false, awaits_answer_ = false, closing_is_forced_ = false;

  std::string input_;
  size_t position_ = 0, erased_ = 0;  // in it, and before it
  std::vector<size_t> added_tokens_;  // where each starts in the whole reply
  char previous_ = '\n';

  bool drop_breaks_;   // line breaks here only frame the tag before them
  std::string space_;  // white space that is dropped if a tag follows

  PartialCall call_;
  Value value_;
  std::string call_text_;  // as the model wrote it, in case it turns out to be no call

  // A call inside the thinking block counts only if the model thinks and says nothing after it.
  std::vector<PartialCall> calls_in_thinking_;
  bool closed_after_calls_ = false;
  size_t accepted_from_thinking_ = 0;

  MarkdownCode code_;
  std::vector<ReplyParser> scout_;  // none or one; see take_if_quoted()
  bool is_scout_ = false, doubts_thinking_ = false;
  bool has_quoted_think_ = false;  // the thinking holds a <think> that lacks its </think> so far
  size_t bytes_scouted_ = 0;
  std::optional<Verdict> verdict_;

  StopStrings stop_strings_;
  std::vector<ReplyEvent> events_;
  std::vector<ToolCall> calls_;
  std::vector<std::string> warnings_;
  bool has_content_ = false;
};

}  // namespace quoll
