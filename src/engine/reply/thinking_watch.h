#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/token.h"
#include "sampling/sampling.h"
#include "text/utf8.h"

namespace quoll {

inline constexpr std::string_view kEndOfThinking = "</think>";

// Knows where a reply stands: in its thinking block, past it, in a call inside it. It goes by the text, since
// a model can spell a tag with ordinary tokens.
class ThinkingWatch {
 public:
  explicit ThinkingWatch(Reasoning::Start start);

  void push(std::string_view piece);  // one token's text

  bool is_thinking() const { return phase_ == Phase::kThinking; }
  size_t tokens_thought() const { return tokens_; }
  bool inside_character() const { return decoder_.has_pending(); }
  bool at_line_start() const { return tail_.empty() || tail_.back() == '\n'; }

  bool inside_call() const { return inside_call_; }
  // Only white space, and perhaps the end of the block, has followed a call that was made while thinking.
  bool after_call() const { return after_call_; }

  // The block is closed, and nothing but a little white space has followed.
  bool awaits_answer() const;

  // If `piece` would close the block, the number of its bytes up to the end of the tag.
  std::optional<size_t> closing_part(std::string_view piece) const;

 private:
  enum class Phase { kMayOpen, kThinking, kClosed, kAnswer };

  void push(char byte);
  void push_thought(char byte);

  Phase phase_;
  std::string tail_;   // the last few bytes of this phase
  size_t tokens_ = 0;  // of this phase
  Utf8Decoder decoder_;
  bool has_opened_call_ = false;
  bool inside_call_ = false;
  bool after_call_ = false;
  bool tag_follows_call_ = false;  // `after_call_` at the last "<"
};

// Whether the tokens end in one stretch that has been repeated too often for it to be meant.
bool ends_in_loop(std::span<const Token> tokens);

}  // namespace quoll
