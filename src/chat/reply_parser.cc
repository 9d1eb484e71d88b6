#include "chat/reply_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/edit_distance.h"
#include "base/search.h"
#include "grammar/matcher.h"

namespace quoll {
namespace {

using Kind = ReplyEvent::Kind;

constexpr size_t kMaxRepeats = 8;  // of closing tags

// Models leave a fence open in their thinking more often than they quote </think> in one. So the answer is
// held back for no more than this many bytes.
constexpr size_t kMaxQuotedThinking = 1024;

size_t before_tag(std::string_view text) { return std::min(text.find('<'), text.size()); }

bool matches(const std::shared_ptr<const Grammar>& grammar, std::string_view text) {
  Matcher matcher(grammar);
  Matcher::State state = matcher.start();
  for (const char byte : text) {
    state = matcher.after_byte(state, static_cast<uint8_t>(byte));
    if (state == Matcher::kDead) return false;
    matcher.refill();
    if (matcher.is_crowded()) state = matcher.keep_only(state);
  }
  return matcher.is_complete(state);
}

}  // namespace

using namespace tags;

Message message_of(std::span<const ReplyEvent> events) {
  Message message{.role = Role::kAssistant};
  ToolCall call;
  for (const auto& [kind, text] : events) {
    switch (kind) {
      case Kind::kReasoning: message.reasoning += text; break;
      case Kind::kContent: message.content += text; break;
      case Kind::kCallStart: call = {.name = text}; break;
      case Kind::kArguments: call.arguments += text; break;
      case Kind::kCallEnd: message.tool_calls.push_back(call); break;
    }
  }
  return message;
}

ReplyParser::ReplyParser(ReplyFormat format, std::vector<std::string> stop_strings)
    : format_(std::move(format)),
      state_(format_.in_reasoning || !format_.may_think ? State::kText : State::kStart),
      thinking_(format_.in_reasoning),
      drop_breaks_(thinking_ && format_.split_reasoning && !format_.continues_reasoning),
      space_(format_.repeats_opening ? std::string(kThink) + (format_.bare_tags ? "" : "\n") : ""),
      stop_strings_(std::move(stop_strings)) {}

std::vector<ReplyEvent> ReplyParser::push(std::string_view text, size_t token_bytes) {
  input_ += text;
  if (format_.bare_tags && token_bytes > 0) added_tokens_.push_back(erased_ + input_.size() - token_bytes);
  if (!scout_.empty()) scout_.front().push(text);
  return run();
}

std::vector<ReplyEvent> ReplyParser::finish(bool cut_off) {
  // A call after an open fence may well have been a quoted one.
  while (!scout_.empty()) {
    ReplyParser& scout = scout_.front();
    scout.finish(cut_off);
    scout.note_change(scout.code_.push('\n'), 0);
    if (!scout.verdict_) scout.verdict_ = {.is_quoted = cut_off && !thinking_};
    events_ = run();
  }
  // A tag of a call that the cut left unfinished is no text.
  if (cut_off && !thinking_ &&
      (is_opening_call() || state_ == State::kParameters || state_ == State::kAfterCall)) {
    input_.clear();
    space_.clear();
  }
  ended_ = true;
  events_ = run();
  if (!scout_.empty()) return finish(cut_off);
  if (stop_string() || verdict_) return std::exchange(events_, {});
  if (state_ == State::kParameters && !cut_off && !call_.keys.empty()) end_call();

  // The model may have ended inside a value by writing an end token into it. Half a file must not be
  // written, so such a call is shown as text, and one that a limit cut is dropped.
  const bool unfinished = state_ != State::kStart && state_ != State::kText && state_ != State::kAfterCall;
  if (unfinished && !thinking_ && cut_off) warn("A limit cut a tool call off, so it is not delivered.");
  if (thinking_ ? unfinished || (cut_off && !closed_after_calls_) : unfinished && !cut_off) keep_as_text();
  accept_calls_in_thinking();
  if (state_ == State::kText) pass_text(std::exchange(space_, {}));
  pass_answer(stop_strings_.finish());
  return std::exchange(events_, {});
}

bool ReplyParser::is_thinking() const { return assumed().thinking_ && !assumed().closed_after_calls_; }

bool ReplyParser::is_opening_call() const {
  return state_ == State::kText && format_.tools &&
         (rest().starts_with(kCall) || rest().starts_with(kFunction));
}

// For the start of the rest. A grammar may spell a tag with other tokens.
bool ReplyParser::may_be_tag() const {
  return !format_.bare_tags || (format_.is_constrained && !thinking_) ||
         std::ranges::binary_search(added_tokens_, erased_ + position_);
}

bool ReplyParser::abandons_call(const Lookahead& ahead) const {
  return thinking_ && (format_.bare_tags ? may_be_tag() : at_line_start()) && ahead.sees(kThinkEnd);
}

bool ReplyParser::is_calling() const {
  return (state_ != State::kStart && state_ != State::kText) || is_opening_call();
}

bool ReplyParser::awaits_answer() const { return assumed().awaits_answer_ && assumed().rest().empty(); }

bool ReplyParser::would_end_with_call() const {
  ReplyParser ended = *this;
  ended.finish(/*cut_off=*/false);
  return !ended.calls_.empty();
}

std::optional<size_t> ReplyParser::closing_part(std::string_view piece) const {
  const std::string_view held = rest().substr(rest().size() - std::min(rest().size(), kThinkEnd.size() - 1));
  const size_t at = (std::string(held) + std::string(piece)).find(kThinkEnd);
  if (at == std::string::npos) return std::nullopt;
  const size_t size = at + kThinkEnd.size() - held.size();
  ReplyParser after = *this;
  after.push(piece.substr(0, size));
  return after.is_thinking() ? std::nullopt : std::optional(size);
}

std::optional<std::string> ReplyParser::strict_call() const {
  constexpr size_t kLongestStart = 256;
  const ReplyParser& now = assumed();
  if ((now.state_ != State::kParameters && now.state_ != State::kValue) || now.code_.is_span() ||
      now.call_text_.size() - now.call_.body + now.rest().size() > kLongestStart ||
      !contains(format_.strict_tools, now.call_.call.name))
    return std::nullopt;
  return now.text_from_name().append(now.rest());
}

std::string ReplyParser::text_from_name() const {
  return call_.call.name + ">" + call_text_.substr(call_.body);
}

std::vector<ReplyEvent> ReplyParser::run() {
  for (bool moved = true; moved && !rest().empty() && !stop_string() && !verdict_;) {
    switch (state_) {
      case State::kStart: moved = read_start(); break;
      case State::kText: moved = read_text(); break;
      case State::kParameters: moved = read_parameters(); break;
      case State::kValue: moved = read_value(); break;
      case State::kJson: moved = read_json(); break;
      case State::kAfterCall: moved = read_after_call(); break;
    }
  }
  erased_ += position_;
  input_.erase(0, std::exchange(position_, 0));
  return std::exchange(events_, {});
}

bool ReplyParser::read_start() {
  bool starved = false;
  Lookahead ahead(rest(), ended_, starved);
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
  if (const size_t plain = before_tag(rest()); plain > 0 || !may_be_tag()) {
    add_text(consume(std::max<size_t>(plain, 1)));
    return true;
  }
  bool starved = false;
  Lookahead ahead(rest(), ended_, starved);
  const bool closes = thinking_ && ahead.take(kThinkEnd);
  const std::optional<std::string> name = closes ? std::nullopt : take_call_opening(ahead, false);
  const bool quotes_think = thinking_ && !closes && ahead.sees(kThink);
  if (starved) return false;
  if ((closes || name) && !format_.bare_tags) {
    const std::optional<bool> quoted = take_if_quoted(closes);
    if (quoted != false) return quoted.has_value();
  }
  if (closes) {
    consume(ahead.taken());
    close_thinking();
  } else if (name) {
    consume_in_call(ahead.taken());
    begin_call(*name);
  } else {
    has_quoted_think_ |= quotes_think;
    add_text(consume(1));
  }
  return true;
}

// For a tag in Markdown code that has been opened. If that code closes, this takes it as text. Only later
// text can tell, so a copy of the parser takes the tag at its word and reads on; there is no answer until it
// knows.
std::optional<bool> ReplyParser::take_if_quoted(bool ends_thinking) {
  MarkdownCode code = code_;
  const MarkdownCode::Change change = code.push('<');
  if (is_scout_) {
    code_ = code;
    note_change(change, rest().size());
    return false;
  }
  // A call in the thinking block is text anyway if any follows it.
  if (thinking_ && !ends_thinking) return false;
  if (!code.is_open() && !(ends_thinking && code.is_indented())) return false;
  if (ends_thinking && (closing_is_forced_ || (code.is_span() && at_line_start()))) return false;
  if (format_.is_constrained) {  // the grammar must start at once, or not at all
    if (ends_thinking && code.is_span()) add_text(consume(1));
    return ends_thinking && code.is_span();
  }
  if (scout_.empty()) {
    ReplyParser scout = *this;
    scout.is_scout_ = true;
    scout.doubts_thinking_ = ends_thinking;
    scout.stop_strings_ = StopStrings({});
    scout.run();
    scout_.push_back(std::move(scout));
  }
  if (ends_thinking) {
    const std::optional<bool> quoted = is_end_of_thinking_quoted(code.is_open());
    if (quoted.has_value()) scout_.clear();
    if (quoted != true) return quoted;
    has_quoted_think_ = false;
    add_text(consume(1));
    return true;
  }
  const std::optional<Verdict> verdict = scout_.front().verdict_;
  if (!verdict) return std::nullopt;
  const size_t unread = verdict->bytes_after;
  scout_.clear();
  if (verdict->is_quoted) add_text(consume(rest().size() - std::min(unread, rest().size() - 1)));
  code_ = {};
  if (verdict->is_quoted) code_.push('x');  // not at the start of a line
  return verdict->is_quoted;
}

// Closed code alone does not settle it. If the thinking left a fence open, the first fence of the answer
// seems to close that; and an indented line has no end. So there the tag is quoted only if a quoted <think>
// pairs with it, or the real one follows.
std::optional<bool> ReplyParser::is_end_of_thinking_quoted(bool in_open_code) const {
  const ReplyParser& scout = scout_.front();
  if (in_open_code) {
    if (!scout.verdict_) return std::nullopt;
    const bool is_as_in_template = at_line_start() && rest().substr(kThinkEnd.size()).starts_with("\n\n");
    if (!scout.verdict_->is_quoted || !is_as_in_template) return scout.verdict_->is_quoted;
  }
  const std::string_view held = rest().substr(0, kMaxQuotedThinking);
  if (has_quoted_think_ || held.find("\n" + std::string(kThinkEnd)) != std::string_view::npos) return true;
  if (scout.ended_ || held.size() == kMaxQuotedThinking) return false;
  return std::nullopt;
}

// `text` ends `gap` bytes before the rest of the input.
void ReplyParser::follow_code(std::string_view text, size_t gap) {
  for (size_t i = 0; i < text.size(); ++i)
    note_change(code_.push(text[i]), text.size() - i + gap + rest().size());
}

void ReplyParser::note_change(MarkdownCode::Change change, size_t bytes_after) {
  using enum MarkdownCode::Change;
  if (!is_scout_ || verdict_) return;
  const bool gives_up = doubts_thinking_ && (change == kNestedFence || ++bytes_scouted_ > kMaxQuotedThinking);
  if (change == kClosed || change == kNeverClosed || gives_up) verdict_ = {change == kClosed, bytes_after};
}

// The function's name, which is empty if JSON follows. Without <tool_call>, only a declared function at
// the start of a line opens a call, unless `any_name` is set.
std::optional<std::string> ReplyParser::take_call_opening(Lookahead& ahead, bool any_name) const {
  if (!format_.tools || (thinking_ && format_.is_constrained)) return std::nullopt;
  if (ahead.take(kCall)) {
    // An indented call is code, unless only its first tag is.
    if (code_.is_indented() && !ahead.sees("\n<") && !ahead.sees("\n{")) return std::nullopt;
    if (at_line_start()) ahead.skip().take(kCall);
    if (ahead.skip().sees("{")) return "";
    return ahead.take_named(kFunction);
  }
  if (!any_name && !at_line_start()) return std::nullopt;
  std::optional<std::string> name = ahead.take_named(kFunction);
  return name && (any_name || format_.tools->declares(*name)) ? name : std::nullopt;
}

bool ReplyParser::read_parameters() {
  if (const size_t gap = span_of(rest(), kWhiteSpace); gap > 0) {
    consume_in_call(gap);
    return true;
  }
  bool starved = false;
  Lookahead ahead(rest(), ended_, starved);
  std::optional<std::string> key = ahead.take_named(kParameter);
  if (!key) key = take_misspelt_parameter(ahead);
  const bool stray =
      !key && (ahead.take(kParameterEnd) || ahead.take(kSlashlessFunctionEnd) || ahead.take_other_closing());
  const bool ends =
      !key && !stray &&
      (ahead.take(kFunctionEnd) || ahead.sees(kCallEnd) || (!call_.keys.empty() && ahead.sees_end_of_call()));
  if (starved) return false;
  consume_in_call(ahead.taken());
  if (key) {
    begin_value(std::move(*key));
  } else if (ends) {
    end_call();
  } else if (!stray && call_.keys.empty() && rest().starts_with('{')) {
    value_ = {};
    state_ = State::kJson;
  } else if (!stray) {
    keep_as_text();
  }
  return true;
}

void ReplyParser::begin_value(std::string key) {
  state_ = State::kValue;
  value_ = {.key = key,
            .types = format_.tools->types_of(call_.call.name, key),
            .is_ignored = key.empty() || contains(call_.keys, key)};
  call_.has_ignored_value |= value_.is_ignored;
  if (value_.is_ignored) return;
  call_.call.arguments += (call_.keys.empty() ? "\"" : ",\"") + json_escaped(key) + "\":";
  call_.keys.push_back(std::move(key));
  deliver(call_, false);
}

bool ReplyParser::read_value() {
  if (const size_t plain = before_tag(rest()); plain > 0) {
    value_.text += consume_in_call(plain);
    write_value(false);
    return true;
  }
  bool starved = false;
  const Lookahead ahead(rest(), ended_, starved);
  const bool ends = ends_value(ahead);
  const bool abandoned = abandons_call(ahead);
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
  if (format_.bare_tags && !at_line_start() && span_of(value_.text, "\r\n") > 0) {
    // Only a closing tag may have lost its line break. Else the next line would end the value with it inside.
    Lookahead tag = ahead;
    if (!tag.take(kParameterEnd) || !tag.skip("\r").sees("\n")) return false;
  }
  if (const std::optional<std::string_view> name = ahead.take_other_closing())
    return resembles_markup(*name) && call_follows(ahead.skip(), true) &&
           value_.text.find("<" + std::string(*name)) == std::string::npos;
  if (at_line_start() && ahead.take_nameless_parameter()) return call_follows(ahead.skip(), false);
  if (!ahead.take(kParameterEnd)) return at_line_start() && call_follows(ahead, false);
  if (ahead.skip().sees(kParameterEnd) && (value_.open_parameters > 0 || !at_line_start())) return false;
  for (size_t i = 0; i < kMaxRepeats && ahead.take(kParameterEnd); ++i) ahead.skip();
  return call_follows(ahead, true);
}

// For the name in a closing tag.
bool ReplyParser::resembles_markup(std::string_view name) const {
  const std::string lower = ascii_lowercase(trimmed(name));
  return lower == ascii_lowercase(value_.key) || name == call_.call.name ||
         within_edits(lower, "parameter", 2) ||
         std::ranges::any_of(std::array{"param", "func", "tool", "invoke", "arg", "value"},
                             [&](const char* word) { return lower.starts_with(word); });
}

// `closed`: a tag has closed the value.
bool ReplyParser::call_follows(Lookahead ahead, bool closed) const {
  const bool quoting = value_.open_functions > 0;
  for (size_t i = 0; closed && value_.open_parameters == 0 && i < kMaxRepeats && ahead.take_other_closing();
       ++i)
    ahead.skip();
  if (const std::optional<std::string> key = ahead.take_named(kParameter))
    return !quoting && (closed || is_missing_key(*key));
  if (closed && value_.open_parameters == 0 && take_misspelt_parameter(ahead)) return !quoting;
  const bool function_closed = ahead.take(kFunctionEnd) || (closed && ahead.take(kSlashlessFunctionEnd));
  if (closed && function_closed && !quoting && (ahead.sees("\n") || ahead.sees(kCallEnd))) return true;
  const bool call_closed = ahead.skip().take(kCallEnd);
  if (!closed && !function_closed && !call_closed) return false;
  if (quoting) return ahead.skip().at_end();
  return (call_closed && (closed || function_closed)) || ahead.skip().sees_end_of_call();
}

// The key of <key>, if the function lists it and the call lacks it. An empty one for a parameter without a
// name.
std::optional<std::string> ReplyParser::take_misspelt_parameter(Lookahead& ahead) const {
  if (ahead.take_nameless_parameter()) return "";
  Lookahead element = ahead;
  const std::optional<std::string_view> name = element.take_tag("<");
  const bool lists_parameters = !format_.tools->may_have(call_.call.name, "");
  if (!name || !lists_parameters || !is_missing_key(std::string(*name))) return std::nullopt;
  ahead = element;
  return std::string(*name);
}

bool ReplyParser::is_missing_key(const std::string& key) const {
  return format_.tools->may_have(call_.call.name, key) && !contains(call_.keys, key);
}

// Earlier Qwen models wrote {"name": ..., "arguments": {...}}, and these sometimes fall back to it.
bool ReplyParser::read_json() {
  const char c = rest().front();
  bool starved = false;
  const bool abandoned = abandons_call(Lookahead(rest(), ended_, starved));
  if (starved) return false;
  if (abandoned || (c == '<' && !value_.in_string)) {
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

  if (std::optional<ToolCall> call = call_from_json(value_.text, call_.call.name, *format_.tools)) {
    call_.call = std::move(*call);
    call_.call.arguments.pop_back();  // end_call() closes the object
    end_call();
  } else {
    keep_as_text();
  }
  return true;
}

bool ReplyParser::read_after_call() {
  if (const size_t gap = span_of(rest(), kWhiteSpace); gap > 0) {
    const std::string_view space = consume(gap);
    if (thinking_ && !closed_after_calls_) call_text_ += space;
    if (!thinking_) follow_code(space);
    return true;
  }
  bool starved = false;
  Lookahead ahead(rest(), ended_, starved);
  const bool stray = ahead.take(kCallEnd) || ahead.take(kFunctionEnd) || ahead.take(kParameterEnd) ||
                     ahead.take_other_closing() || ahead.take_last(kCall);
  const bool closes = !stray && thinking_ && !closed_after_calls_ && ahead.take(kThinkEnd);
  const std::optional<std::string> name = stray || closes ? std::nullopt : take_call_opening(ahead, true);
  if (starved) return false;
  if (stray) {
    const std::string_view tag = consume(ahead.taken());
    if (thinking_ && !closed_after_calls_) call_text_ += tag;
    if (!thinking_) code_.push('>');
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
  const std::string_view text = consume(size);
  call_text_ += text;
  // A span may quote the start of a call. Backticks past a value's first line are the value's own.
  if (!is_scout_ || !code_.is_span() || state_ == State::kJson) return text;
  if (state_ != State::kValue) {
    follow_code(text);
  } else if (value_.text.find('\n') == std::string::npos) {
    const size_t line = std::min(text.find('\n'), text.size() - 1) + 1;
    follow_code(text.substr(0, line), text.size() - line);
  }
  return text;
}

// Only line breaks frame a thinking tag. Spaces may be the indentation of an answer.
void ReplyParser::add_text(std::string_view text) {
  follow_code(text);
  if (span_of(text, kWhiteSpace) < text.size()) awaits_answer_ = false;
  if (drop_breaks_) text.remove_prefix(span_of(text, "\n"));
  if (text.empty()) return;
  drop_breaks_ = false;
  const size_t certain = thinking_ || format_.tools ? text.find_last_not_of(kWhiteSpace) + 1 : text.size();
  if (certain > 0) pass_text(std::exchange(space_, {}).append(text.substr(0, certain)));
  space_ += text.substr(certain);
}

void ReplyParser::pass_text(std::string_view text) {
  if (!thinking_) return pass_answer(stop_strings_.push(text));
  if (!format_.split_reasoning) return pass_answer(text);
  if (!text.empty()) emit(Kind::kReasoning, text);
}

void ReplyParser::pass_answer(std::string_view text) {
  if (text.empty()) return;
  has_content_ = true;
  emit(Kind::kContent, text);
}

void ReplyParser::close_thinking() {
  if (format_.split_reasoning) {
    space_.erase(space_.find_last_not_of('\n') + 1);
  } else {
    space_ += kThinkEnd;
  }
  pass_text(std::exchange(space_, {}));
  thinking_ = false;
  awaits_answer_ = true;
  drop_breaks_ = format_.split_reasoning;
  if (!is_scout_) code_ = {};
}

void ReplyParser::begin_call(std::string name) {
  pass_answer(stop_strings_.finish());
  awaits_answer_ = false;
  state_ = name.empty() ? State::kJson : State::kParameters;
  call_ = {.call = {.name = std::move(name), .arguments = "{"}, .body = call_text_.size()};
  value_ = {};
}

// One line break on each side of a value frames it.
void ReplyParser::write_value(bool complete) {
  if (value_.is_ignored) return;
  std::string_view text = value_.text;
  if (text == "\r" && !complete) return;
  const bool has_returns = text.starts_with("\r\n");
  if (has_returns || text.starts_with('\n')) text.remove_prefix(has_returns ? 2 : 1);
  if (text.ends_with('\n')) text.remove_suffix(1);
  if (has_returns && text.ends_with('\r')) text.remove_suffix(1);
  std::string& arguments = call_.call.arguments;
  if (value_.written > 0 || (!text.empty() && is_surely_string(text, value_.types))) {
    if (value_.written == 0) arguments += '"';
    arguments += json_escaped(text.substr(value_.written));
    value_.written = text.size();
    if (complete) arguments += '"';
  } else if (complete) {
    arguments += typed_value(text, value_.types);
  }
  deliver(call_, false);
}

void ReplyParser::end_call() {
  if (contains(format_.strict_tools, call_.call.name) &&
      !matches(format_.strict_grammar, text_from_name().append("\n").append(kCallEnd)))
    return keep_as_text(
        "A call of a strict tool does not have the form of its schema, so it is returned as text.");
  call_.call.arguments += '}';
  state_ = State::kAfterCall;
  if (thinking_) return calls_in_thinking_.push_back(std::move(call_));
  deliver(call_, true);
  call_text_.clear();
  space_ = has_content_ ? "\n\n" : "";  // in case more text follows
}

void ReplyParser::deliver(PartialCall& partial, bool complete) {
  if (thinking_) return;
  if (!complete && (!format_.stream_arguments || accepted_from_thinking_ > 0)) return;
  // A model that has made its call while thinking often makes it again afterwards.
  for (size_t i = 0; i < accepted_from_thinking_; ++i)
    if (calls_[i].name == partial.call.name && calls_[i].arguments == partial.call.arguments) return;
  if (!format_.parallel_calls && !calls_.empty())
    return warn("The model made several tool calls, and only the first is delivered, as the request asks.");

  if (!std::exchange(partial.announced, true)) emit(Kind::kCallStart, partial.call.name);
  const std::string_view arguments = partial.call.arguments;
  if (partial.sent < arguments.size()) emit(Kind::kArguments, arguments.substr(partial.sent));
  partial.sent = arguments.size();
  if (!complete) return;
  emit(Kind::kCallEnd, {});
  if (partial.has_ignored_value)
    warn("A parameter that the model gave twice or without a name is left out of its tool call.");
  calls_.push_back(std::move(partial.call));
}

void ReplyParser::accept_calls_in_thinking() {
  if (calls_in_thinking_.empty()) return;
  thinking_ = closed_after_calls_ = false;
  call_text_.clear();
  space_.clear();
  code_ = {};
  for (PartialCall& call : std::exchange(calls_in_thinking_, {})) deliver(call, true);
  accepted_from_thinking_ = calls_.size();
}

// What looked like a call, and any calls before it in the thinking block, were only text.
void ReplyParser::keep_as_text(const char* warning) {
  if (!thinking_) warn(warning);
  calls_in_thinking_.clear();
  state_ = State::kText;
  add_text(std::exchange(call_text_, {}));
  if (std::exchange(closed_after_calls_, false)) close_thinking();
}

void ReplyParser::warn(const char* text) {
  if (!contains(warnings_, text)) warnings_.emplace_back(text);
}

void ReplyParser::emit(Kind kind, std::string_view text) {
  const bool joins = kind != Kind::kCallStart && !events_.empty() && events_.back().kind == kind;
  if (!joins) events_.push_back({kind, {}});
  events_.back().text += text;
}

}  // namespace quoll
