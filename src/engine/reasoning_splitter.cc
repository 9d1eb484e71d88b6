#include "engine/reasoning_splitter.h"

#include <algorithm>
#include <utility>

#include "engine/stop_strings.h"

namespace quoll {
namespace {

constexpr std::string_view kOpen = "<think>";
constexpr std::string_view kClose = "</think>";

// Only line breaks frame a tag. Spaces may be the indentation of an answer.
size_t leading_breaks(std::string_view text) { return std::min(text.find_first_not_of('\n'), text.size()); }
std::string_view without_trailing_breaks(std::string_view text) {
  return text.substr(0, text.find_last_not_of('\n') + 1);
}

}  // namespace

ReasoningSplitter::ReasoningSplitter(bool in_reasoning)
    : state_(in_reasoning ? State::kBeforeReasoning : State::kStart) {}

ReplyText ReasoningSplitter::push(std::string_view text, bool last) {
  held_ += text;
  ReplyText out;
  while (advance(out, last)) {
  }
  return out;
}

// Passes on what the present state can, and returns whether that led to another state.
bool ReasoningSplitter::advance(ReplyText& out, bool last) {
  const std::string_view held = held_;
  switch (state_) {
    case State::kStart: {
      const size_t breaks = leading_breaks(held);
      if (held.substr(breaks).starts_with(kOpen)) {
        held_.erase(0, breaks + kOpen.size());
        state_ = State::kBeforeReasoning;
        return true;
      }
      if (!last && kOpen.starts_with(held.substr(breaks))) return false;
      state_ = State::kContent;
      return true;
    }
    case State::kBeforeReasoning:
    case State::kBeforeContent:
      held_.erase(0, leading_breaks(held));
      if (held_.empty()) return false;
      state_ = state_ == State::kBeforeReasoning ? State::kReasoning : State::kContent;
      return true;
    case State::kReasoning: {
      if (const size_t close = held.find(kClose); close != std::string_view::npos) {
        out.reasoning = without_trailing_breaks(held.substr(0, close));
        held_.erase(0, close + kClose.size());
        state_ = State::kBeforeContent;
        return true;
      }
      out.reasoning =
          last ? held : without_trailing_breaks(held.substr(0, held.size() - unfinished_match(held, kClose)));
      held_.erase(0, out.reasoning.size());
      return false;
    }
    case State::kContent: out.content = std::exchange(held_, {}); return false;
  }
  return false;
}

}  // namespace quoll
