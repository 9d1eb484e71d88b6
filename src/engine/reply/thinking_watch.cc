#include "engine/reply/thinking_watch.h"

#include <algorithm>

namespace quoll {
namespace {

constexpr std::string_view kStartOfThinking = "<think>";
constexpr size_t kTail = 16;            // holds any tag
constexpr size_t kMaxBlankTokens = 32;  // a model that may not end and will not answer has to stop somewhere

constexpr size_t kLongestPeriod = 512;
constexpr size_t kShortestLoop = 512;  // in tokens, so that a table of zeros is not one
constexpr size_t kFewestRepeats = 4;

bool is_space(char byte) { return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n'; }

}  // namespace

ThinkingWatch::ThinkingWatch(Reasoning::Start start)
    : phase_(start == Reasoning::Start::kOpen     ? Phase::kThinking
             : start == Reasoning::Start::kClosed ? Phase::kMayOpen
                                                  : Phase::kAnswer) {}

void ThinkingWatch::push(std::string_view piece) {
  if (phase_ == Phase::kAnswer) return;
  const Phase before = phase_;
  decoder_.push(piece);
  for (const char byte : piece) push(byte);
  tokens_ = phase_ == before ? tokens_ + 1 : 0;
}

void ThinkingWatch::push(char byte) {
  switch (phase_) {
    case Phase::kMayOpen:
      if (tail_.empty() && byte == '\n') return;
      tail_ += byte;
      if (!kStartOfThinking.starts_with(tail_)) phase_ = Phase::kAnswer;
      if (tail_ == kStartOfThinking) phase_ = Phase::kThinking;
      return;
    case Phase::kThinking: return push_thought(byte);
    case Phase::kClosed:
      if (!is_space(byte)) phase_ = Phase::kAnswer;
      return;
    case Phase::kAnswer: return;
  }
}

void ThinkingWatch::push_thought(char byte) {
  if (tail_.size() == kTail) tail_.erase(0, 1);
  tail_ += byte;
  if (byte == '<') tag_follows_call_ = after_call_;
  if (!is_space(byte)) after_call_ = false;

  if (tail_.ends_with(kEndOfThinking)) {
    phase_ = Phase::kClosed;
    after_call_ = tag_follows_call_;
  } else if (tail_.ends_with("\n<function=")) {
    has_opened_call_ = inside_call_ = true;
  } else if (tail_.ends_with("</parameter>")) {
    after_call_ = inside_call_;
  } else if (tail_.ends_with("</function>") || tail_.ends_with("</tool_call>")) {
    after_call_ = has_opened_call_;
    inside_call_ = false;
  }
}

bool ThinkingWatch::awaits_answer() const { return phase_ == Phase::kClosed && tokens_ < kMaxBlankTokens; }

std::optional<size_t> ThinkingWatch::closing_part(std::string_view piece) const {
  const size_t at = (tail_ + std::string(piece)).find(kEndOfThinking);
  if (!is_thinking() || at == std::string::npos) return std::nullopt;
  return at + kEndOfThinking.size() - tail_.size();
}

// In text that is no loop, nearly every period is ruled out by its first comparison.
bool ends_in_loop(std::span<const Token> tokens) {
  for (size_t period = 1; period <= kLongestPeriod; ++period) {
    const size_t length = std::max(kShortestLoop, kFewestRepeats * period);
    if (length > tokens.size()) return false;
    if (std::equal(tokens.rbegin(), tokens.rbegin() + (length - period), tokens.rbegin() + period))
      return true;
  }
  return false;
}

}  // namespace quoll
