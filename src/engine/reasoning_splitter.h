#pragma once

#include <string>
#include <string_view>

namespace quoll {

struct ReplyText {
  std::string reasoning;
  std::string content;
};

// Separates a reply's thinking block from its answer as the text arrives. The result does not depend
// on how the text was cut, and no part of a tag, or of the line breaks around one, is passed on.
class ReasoningSplitter {
 public:
  // `in_reasoning`: the prompt already opened the block. Otherwise the reply itself may open one.
  explicit ReasoningSplitter(bool in_reasoning);

  // Takes more of the reply and returns what is now certain. `last` releases what was held back.
  ReplyText push(std::string_view text, bool last = false);

 private:
  enum class State { kStart, kBeforeReasoning, kReasoning, kBeforeContent, kContent };

  bool advance(ReplyText& out, bool last);

  State state_;
  std::string held_;
};

}  // namespace quoll
