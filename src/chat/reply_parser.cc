#include "chat/reply_parser.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace quoll {
namespace {

using Kind = ReplyEvent::Kind;

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kThink = "<think>";
constexpr std::string_view kThinkEnd = "</think>";
constexpr std::string_view kCall = "<tool_call>";
constexpr std::string_view kCallEnd = "</tool_call>";
constexpr std::string_view kFunction = "<function";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter";
constexpr std::string_view kParameterEnd = "</parameter>";

// These bound what is looked at again for each new piece of text.
constexpr size_t kMaxGap = 256;  // white space between two tags
constexpr size_t kMaxName = 256;
constexpr size_t kMaxRepeats = 8;  // of a closing tag

size_t span_of(std::string_view text, std::string_view letters) {
  return std::min(text.find_first_not_of(letters), text.size());
}

size_t before_tag(std::string_view text) { return std::min(text.find('<'), text.size()); }

}  // namespace

// Tries patterns on the text that has arrived. Where more text could change an answer it sets `starved`,
// and the parser then acts on none of the answers. That is why the cutting of the text does not matter.
class ReplyParser::Lookahead {
 public:
  Lookahead(const ReplyParser& parser, bool& starved)
      : text_(parser.rest()), ended_(parser.ended_), starved_(&starved) {}

  size_t taken() const { return taken_; }

  bool sees(std::string_view word) const {
    if (rest().size() < word.size() && word.starts_with(rest())) ran_out();
    return rest().starts_with(word);
  }

  bool take(std::string_view word) {
    if (!sees(word)) return false;
    taken_ += word.size();
    return true;
  }

  bool at_end() const {
    if (rest().empty()) ran_out();
    return rest().empty();
  }

  Lookahead& skip(std::string_view letters = kSpace) {
    taken_ += span_of(rest().substr(0, kMaxGap), letters);
    return *this;
  }

  // The name in <tag=name>. It may be quoted, be given as name="...", or lack the bracket before its line
  // ends.
  std::optional<std::string> take_named(std::string_view tag) {
    Lookahead ahead = *this;
    if (!ahead.take(tag) || !(ahead.take("=") || ahead.take(" name="))) return std::nullopt;
    const std::string_view line = ahead.rest().substr(0, kMaxName);
    const size_t end = line.find_first_of("<>\n");
    if (end == std::string_view::npos && line.size() < kMaxName) ran_out();
    if (end == std::string_view::npos || line[end] == '<') return std::nullopt;
    std::string_view name = trimmed(line.substr(0, end));
    if (name.size() >= 2 && (name[0] == '"' || name[0] == '\'') && name.back() == name[0])
      name = name.substr(1, name.size() - 2);
    if (name.empty()) return std::nullopt;
    taken_ = ahead.taken_ + end + (line[end] == '>' ? 1 : 0);
    return std::string(name);
  }

  bool sees_named(std::string_view tag) const { return Lookahead(*this).take_named(tag).has_value(); }

  // What can follow a complete call.
  bool sees_end_of_call() const {
    return at_end() || sees(kCall) || sees(kThinkEnd) || sees_named(kFunction);
  }

 private:
  std::string_view rest() const { return text_.substr(taken_); }
  void ran_out() const { *starved_ = *starved_ || !ended_; }

  std::string_view text_;
  size_t taken_ = 0;
  bool ended_;
  bool* starved_;
};

ReplyParser::ReplyParser(ReplyFormat format)
    : format_(std::move(format)),
      state_(format_.in_reasoning ? State::kText : State::kStart),
      thinking_(format_.in_reasoning),
      drop_breaks_(thinking_ && format_.split_reasoning) {}

std::vector<ReplyEvent> ReplyParser::push(std::string_view text) {
  input_ += text;
  return run();
}

std::vector<ReplyEvent> ReplyParser::finish(bool cut_off) {
  // A tag of a call that the cut left unfinished is no text.
  const bool opening = state_ == State::kText && (input_.starts_with(kCall) || input_.starts_with(kFunction));
  if (cut_off && !thinking_ && (opening || state_ == State::kParameters || state_ == State::kAfterCall)) {
    input_.clear();
    space_.clear();
  }
  ended_ = true;
  events_ = run();
  if (state_ == State::kParameters && !cut_off && !draft_.keys.empty()) end_call();

  // The model may have ended inside a value by writing an end token into it. Half a file must not be
  // written, so such a call is shown as text, and one that a limit cut is dropped.
  const bool unfinished = state_ != State::kText && state_ != State::kAfterCall;
  if (thinking_ ? unfinished || (cut_off && !closed_after_calls_) : unfinished && !cut_off) keep_as_text();
  accept_calls_in_thinking();
  if (state_ == State::kText) pass_text(std::exchange(space_, {}));
  return std::exchange(events_, {});
}

std::vector<ReplyEvent> ReplyParser::run() {
  for (bool moved = true; moved && !rest().empty();) {
    switch (state_) {
      case State::kStart: moved = read_start(); break;
      case State::kText: moved = read_text(); break;
      case State::kParameters: moved = read_parameters(); break;
      case State::kValue: moved = read_value(); break;
      case State::kJson: moved = read_json(); break;
      case State::kAfterCall: moved = read_after_call(); break;
    }
  }
  input_.erase(0, std::exchange(position_, 0));
  return std::exchange(events_, {});
}

bool ReplyParser::read_start() {
  bool starved = false;
  Lookahead ahead(*this, starved);
  const bool opens = ahead.skip("\n").take(kThink);
  if (starved) return false;
  state_ = State::kText;
  if (!opens) return true;
  thinking_ = true;
  drop_breaks_ = format_.split_reasoning;
  const std::string_view tag = consume(ahead.taken());
  if (!format_.split_reasoning) add_text(tag);
  return true;
}

bool ReplyParser::read_text() {
  if (const size_t plain = before_tag(rest()); plain > 0) {
    add_text(consume(plain));
    return true;
  }
  bool starved = false;
  Lookahead ahead(*this, starved);
  const bool closes = thinking_ && ahead.take(kThinkEnd);
  const std::optional<std::string> name = closes ? std::nullopt : take_call_opening(ahead, false);
  if (starved) return false;
  if (closes) {
    consume(ahead.taken());
    close_thinking();
  } else if (name) {
    consume_in_call(ahead.taken());
    begin_call(*name);
  } else {
    add_text(consume(1));
  }
  return true;
}

// The function's name, which is empty if JSON follows. Without <tool_call>, only a declared function at
// the start of a line opens a call, unless `any_name` is set.
std::optional<std::string> ReplyParser::take_call_opening(Lookahead& ahead, bool any_name) const {
  if (!format_.tools) return std::nullopt;
  if (ahead.take(kCall)) {
    if (ahead.skip().sees("{") && (!thinking_ || closed_after_calls_)) return "";
    return ahead.take_named(kFunction);
  }
  if (!any_name && !at_line_start()) return std::nullopt;
  std::optional<std::string> name = ahead.take_named(kFunction);
  return name && (any_name || format_.tools->declares(*name)) ? name : std::nullopt;
}

bool ReplyParser::read_parameters() {
  if (const size_t gap = span_of(rest(), kSpace); gap > 0) {
    consume_in_call(gap);
    return true;
  }
  bool starved = false;
  Lookahead ahead(*this, starved);
  std::optional<std::string> key = ahead.take_named(kParameter);
  const bool stray = !key && ahead.take(kParameterEnd);
  const bool ends = !key && !stray &&
                    (ahead.take(kFunctionEnd) || ahead.sees(kCallEnd) ||
                     (!draft_.keys.empty() && ahead.sees_end_of_call()));
  if (starved) return false;
  consume_in_call(ahead.taken());
  if (key) {
    draft_.call.arguments += (draft_.keys.empty() ? "\"" : ",\"") + json_escaped(*key) + "\":";
    value_ = {.types = format_.tools->types_of(draft_.call.name, *key)};
    draft_.keys.push_back(std::move(*key));
    state_ = State::kValue;
    deliver(draft_, false);
  } else if (ends) {
    end_call();
  } else if (!stray && draft_.keys.empty() && !thinking_ && rest().starts_with('{')) {
    value_ = {};
    state_ = State::kJson;
  } else if (!stray) {
    keep_as_text();
  }
  return true;
}

bool ReplyParser::read_value() {
  if (const size_t plain = before_tag(rest()); plain > 0) {
    value_.text += consume_in_call(plain);
    write_value(false);
    return true;
  }
  bool starved = false;
  const Lookahead ahead(*this, starved);
  const bool ends = ends_value(ahead);
  const bool abandoned = thinking_ && at_line_start() && ahead.sees(kThinkEnd);
  const bool opens_function = at_line_start() && ahead.sees_named(kFunction);
  const bool closes_function = ahead.sees(kFunctionEnd);
  const bool opens_parameter = ahead.sees(kParameter), closes_parameter = ahead.sees(kParameterEnd);
  if (starved) return false;
  if (ends) {
    write_value(true);
    state_ = State::kParameters;
  } else if (abandoned) {
    keep_as_text();
  } else {
    if (opens_function) ++value_.open_functions;
    if (opens_parameter) ++value_.open_parameters;
    if (closes_function && value_.open_functions > 0) --value_.open_functions;
    if (closes_parameter && value_.open_parameters > 0) --value_.open_parameters;
    value_.text += consume_in_call(1);
    write_value(false);
  }
  return true;
}

// Values are not escaped, and a file may hold these very tags. So a tag ends a value only if the rest of a
// call follows it.
bool ReplyParser::ends_value(Lookahead ahead) const {
  const bool closed = ahead.take(kParameterEnd);
  if (!closed && !at_line_start()) return false;
  if (closed && ahead.skip().sees(kParameterEnd) && (value_.open_parameters > 0 || !at_line_start()))
    return false;
  for (size_t i = 0; closed && i < kMaxRepeats && ahead.take(kParameterEnd); ++i) ahead.skip();

  const bool quoting = value_.open_functions > 0;
  if (const std::optional<std::string> key = ahead.take_named(kParameter))
    return !quoting && (closed || is_missing_key(*key));
  const bool function_closed = ahead.take(kFunctionEnd);
  if (closed && function_closed && !quoting && (ahead.sees("\n") || ahead.sees(kCallEnd))) return true;
  const bool call_closed = ahead.skip().take(kCallEnd);
  if (!closed && !function_closed && !call_closed) return false;
  if (quoting) return ahead.skip().at_end();
  return (call_closed && (closed || function_closed)) || ahead.skip().sees_end_of_call();
}

bool ReplyParser::is_missing_key(const std::string& key) const {
  return format_.tools->may_have(draft_.call.name, key) &&
         std::find(draft_.keys.begin(), draft_.keys.end(), key) == draft_.keys.end();
}

// Earlier Qwen models wrote {"name": ..., "arguments": {...}}, and these sometimes fall back to it.
bool ReplyParser::read_json() {
  const char c = rest().front();
  if (c == '<' && !value_.in_string) {
    keep_as_text();
    return true;
  }
  value_.text += consume_in_call(1);
  if (std::exchange(value_.escaped, false)) return true;
  if (value_.in_string) {
    value_.escaped = c == '\\';
    value_.in_string = c != '"';
    return true;
  }
  value_.in_string = c == '"';
  if (c == '{') ++value_.json_depth;
  if (c != '}' || --value_.json_depth > 0) return true;

  if (std::optional<ToolCall> call = call_from_json(value_.text, draft_.call.name, *format_.tools)) {
    draft_.call = std::move(*call);
    draft_.call.arguments.pop_back();  // end_call() closes the object
    end_call();
  } else {
    keep_as_text();
  }
  return true;
}

bool ReplyParser::read_after_call() {
  if (const size_t gap = span_of(rest(), kSpace); gap > 0) {
    const std::string_view space = consume(gap);
    if (thinking_ && !closed_after_calls_) call_text_ += space;
    return true;
  }
  bool starved = false;
  Lookahead ahead(*this, starved);
  const bool stray = ahead.take(kCallEnd) || ahead.take(kFunctionEnd);
  const bool closes = !stray && thinking_ && !closed_after_calls_ && ahead.take(kThinkEnd);
  const std::optional<std::string> name = stray || closes ? std::nullopt : take_call_opening(ahead, true);
  if (starved) return false;
  if (stray) {
    const std::string_view tag = consume(ahead.taken());
    if (thinking_ && !closed_after_calls_) call_text_ += tag;
  } else if (closes) {
    consume(ahead.taken());
    closed_after_calls_ = true;
  } else if (name) {
    if (closed_after_calls_) accept_calls_in_thinking();
    consume_in_call(ahead.taken());
    begin_call(*name);
  } else if (thinking_) {
    keep_as_text();
  } else {
    state_ = State::kText;
  }
  return true;
}

std::string_view ReplyParser::consume(size_t size) {
  const std::string_view text = rest().substr(0, size);
  position_ += size;
  if (!text.empty()) previous_ = text.back();
  return text;
}

std::string_view ReplyParser::consume_in_call(size_t size) {
  call_text_ += rest().substr(0, size);
  return consume(size);
}

// Only line breaks frame a thinking tag. Spaces may be the indentation of an answer.
void ReplyParser::add_text(std::string_view text) {
  if (drop_breaks_) text.remove_prefix(span_of(text, "\n"));
  if (text.empty()) return;
  drop_breaks_ = false;
  const size_t certain = thinking_ || format_.tools ? text.find_last_not_of(kSpace) + 1 : text.size();
  if (certain > 0) pass_text(std::exchange(space_, {}).append(text.substr(0, certain)));
  space_ += text.substr(certain);
}

void ReplyParser::pass_text(std::string_view text) {
  if (text.empty()) return;
  const bool reasoning = thinking_ && format_.split_reasoning;
  (reasoning ? message_.reasoning : message_.content) += text;
  emit(reasoning ? Kind::kReasoning : Kind::kContent, text);
}

void ReplyParser::close_thinking() {
  if (format_.split_reasoning) {
    space_.erase(space_.find_last_not_of('\n') + 1);
  } else {
    space_ += kThinkEnd;
  }
  pass_text(std::exchange(space_, {}));
  thinking_ = false;
  drop_breaks_ = format_.split_reasoning;
}

void ReplyParser::begin_call(std::string name) {
  state_ = name.empty() ? State::kJson : State::kParameters;
  draft_ = {.call = {.name = std::move(name), .arguments = "{"}};
  value_ = {};
}

// One line break on each side of a value frames it.
void ReplyParser::write_value(bool complete) {
  std::string_view text = value_.text;
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (text.ends_with('\n')) text.remove_suffix(1);
  std::string& arguments = draft_.call.arguments;
  if (value_.written > 0 || (!text.empty() && is_surely_string(text, value_.types))) {
    if (value_.written == 0) arguments += '"';
    arguments += json_escaped(text.substr(value_.written));
    value_.written = text.size();
    if (complete) arguments += '"';
  } else if (complete) {
    arguments += typed_value(text, value_.types);
  }
  deliver(draft_, false);
}

void ReplyParser::end_call() {
  draft_.call.arguments += '}';
  state_ = State::kAfterCall;
  if (thinking_) return calls_in_thinking_.push_back(std::move(draft_.call));
  deliver(draft_, true);
  call_text_.clear();
  space_ = message_.content.empty() ? "" : "\n\n";  // in case more text follows
}

void ReplyParser::deliver(Draft& draft, bool complete) {
  std::vector<ToolCall>& calls = message_.tool_calls;
  if (thinking_ || (!format_.parallel_calls && !calls.empty())) return;
  if (!complete && (!format_.stream_arguments || accepted_from_thinking_ > 0)) return;
  // A model that has made its call while thinking often makes it again afterwards.
  for (size_t i = 0; i < accepted_from_thinking_; ++i)
    if (calls[i].name == draft.call.name && calls[i].arguments == draft.call.arguments) return;

  if (!std::exchange(draft.announced, true)) emit(Kind::kCallStart, draft.call.name);
  const std::string_view arguments = draft.call.arguments;
  if (draft.sent < arguments.size()) emit(Kind::kArguments, arguments.substr(draft.sent));
  draft.sent = arguments.size();
  if (!complete) return;
  emit(Kind::kCallEnd, {});
  calls.push_back(std::move(draft.call));
}

void ReplyParser::accept_calls_in_thinking() {
  if (calls_in_thinking_.empty()) return;
  thinking_ = closed_after_calls_ = false;
  call_text_.clear();
  space_.clear();
  for (ToolCall& call : std::exchange(calls_in_thinking_, {})) {
    Draft draft{.call = std::move(call)};
    deliver(draft, true);
  }
  accepted_from_thinking_ = message_.tool_calls.size();
}

// What looked like a call, and any calls before it in the thinking block, were only text.
void ReplyParser::keep_as_text() {
  calls_in_thinking_.clear();
  state_ = State::kText;
  add_text(std::exchange(call_text_, {}));
  if (std::exchange(closed_after_calls_, false)) close_thinking();
}

void ReplyParser::emit(Kind kind, std::string_view text) {
  const bool joins = kind != Kind::kCallStart && !events_.empty() && events_.back().kind == kind;
  if (!joins) events_.push_back({kind, {}});
  events_.back().text += text;
}

}  // namespace quoll
