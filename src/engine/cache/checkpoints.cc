#include "engine/cache/checkpoints.h"

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"
#include "text/tokenizer.h"

namespace quoll {
namespace {

// Dates, folders and questions come near the end of a long text.
constexpr size_t kLongText = 1024;
constexpr size_t kChangingEnd = 384;

// Enough for any role and the tag of a tool's result, at one byte for each token.
constexpr size_t kOpeningTokens = 32;

// One ChatML message: <|im_start|>role\ncontent<|im_end|>\n
struct Turn {
  size_t start = 0;  // after <|im_start|>
  size_t end = 0;
  std::string opening;

  bool is_from(std::string_view role) const { return opening.starts_with(role); }
  bool is_question() const { return is_from("user\n") && !is_from("user\n<tool_response>"); }
};

std::vector<Turn> split(std::span<const Token> prompt, const Tokenizer& tokenizer) {
  std::vector<Turn> messages;
  const std::optional<Token> opener = tokenizer.find("<|im_start|>");
  for (size_t i = 0; i < prompt.size(); ++i) {
    if (prompt[i] != opener) continue;
    if (!messages.empty()) messages.back().end = i;
    messages.push_back({i + 1, prompt.size()});
  }
  for (Turn& message : messages)
    message.opening = tokenizer.decode(
        prompt.subspan(message.start, std::min(kOpeningTokens, message.end - message.start)));
  return messages;
}

// The position after the token that completes the message's first `text`, or 0.
size_t after(std::string_view text, const Turn& message, std::span<const Token> prompt,
             const Tokenizer& tokenizer) {
  std::string recent;
  for (size_t i = message.start; i < message.end; ++i) {
    recent += tokenizer.piece(prompt[i]);
    if (recent.find(text) != std::string::npos) return i + 1;
    if (recent.size() > text.size()) recent.erase(0, recent.size() - text.size());
  }
  return 0;
}

}  // namespace

void add_landmark(Landmarks& landmarks, size_t position, Worth worth) {
  Worth& kept = landmarks.try_emplace(position, worth).first->second;
  kept = std::max(kept, worth);
}

Landmarks find_landmarks(std::span<const Token> prompt, const Tokenizer& tokenizer) {
  Landmarks landmarks;
  const auto add = [&](size_t position, Worth worth) {
    if (position > 1 && position < prompt.size()) add_landmark(landmarks, position, worth);
  };
  const auto add_before_end = [&](const Turn& message, Worth worth) {
    if (message.end - message.start >= kLongText) add(message.end - kChangingEnd, worth);
  };
  const auto content = [&](const Turn& message) { return after("\n", message, prompt, tokenizer); };

  const std::vector<Turn> messages = split(prompt, tokenizer);
  if (messages.empty()) add_before_end({0, prompt.size()}, Worth::kSpare);
  if (messages.size() > 1 && messages[0].is_from("system\n")) {
    add(after("</tools>", messages[0], prompt, tokenizer), Worth::kAnchor);
    add_before_end(messages[0], Worth::kAnchor);
    add(messages[1].start, Worth::kAnchor);
  }

  // The user may edit the last question. With the next one, the template drops the reasoning of every
  // reply since, so the prompt changes from the first of those on.
  const auto question = std::find_if(messages.rbegin(), messages.rend(), std::mem_fn(&Turn::is_question));
  if (question != messages.rend()) {
    add(question->start, Worth::kAnchor);
    add_before_end(*question, Worth::kSpare);
    if (question.base() != messages.end()) add(content(*question.base()), Worth::kAnchor);
  }

  // What follows the role of the reply to come, such as an empty thinking block, may not be sent back.
  const size_t reply =
      !messages.empty() && messages.back().is_from("assistant\n") ? content(messages.back()) : 0;
  add(reply, Worth::kLatest);
  // For the same prompt again.
  const bool covered = landmarks.contains(reply) && prompt.size() - reply <= kJournalRows;
  if (prompt.size() > 1) add_landmark(landmarks, prompt.size() - 1, covered ? Worth::kSpare : Worth::kLatest);
  return landmarks;
}

}  // namespace quoll
