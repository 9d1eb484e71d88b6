#pragma once

#include <string>

#include "engine/conversation.h"
#include "engine/engine.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quoll {

// Puts a conversation into the form that templates expect, and renders it.
class ChatFormat {
 public:
  ChatFormat(const Checkpoint& checkpoint, Tokenizer tokenizer, const EngineOptions& options);

  const std::string& source() const { return template_.source(); }
  ChatPrompt render(const Conversation& conversation) const;

 private:
  Tokenizer tokenizer_;
  ChatTemplate template_;
  TemplateVariables variables_;
};

}  // namespace quoll
