// One turn of a chat on any API: from the request to the engine, and from the engine to parsed events.
#pragma once

#include <functional>
#include <vector>

#include "chat/reply_parser.h"
#include "server/api/api.h"
#include "server/api/chat_request.h"
#include "server/api/choices.h"

namespace quoll {

struct ChatTurn {
  // Renders the conversation and reads the rest of `body`. Nothing has been sent if this throws.
  ChatTurn(const RequestContext& api, const ChatRequest& chat, const Fields& body);

  std::vector<Token> prompt;
  GenerationFields fields;
  ReplyFormat format;
};

enum class FinishReason { kAnswered, kCalled, kStopString, kLimit };

// Parses one reply from the engine's updates.
class ChatReply {
 public:
  explicit ChatReply(const ChatTurn& turn) : parser_(turn.format) {}

  std::vector<ReplyEvent> read(const Update& update);

  // Reads the whole of the first choice. `keep_alive` is called whenever there has been no event for a few
  // seconds: in the queue, during the prompt, and while a call is held back.
  void follow(Choices& choices, const std::function<void(const ReplyEvent&)>& listener,
              const std::function<void()>& keep_alive);

  const Message& message() const { return parser_.message(); }

  // These are known once the last update has been read.
  FinishReason ending() const;
  const std::string& stop_string() const { return stop_string_; }

  // The tokens up to the last one that gave reasoning.
  size_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  ReplyParser parser_;
  bool in_call_ = false;
  size_t reasoning_tokens_ = 0;
  StopReason stop_ = StopReason::kEndToken;
  std::string stop_string_;
};

}  // namespace quoll
