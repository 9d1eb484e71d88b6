#pragma once

#include <string>

#include "engine/conversation.h"
#include "engine/engine.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quoll {

class MediaReader;

// Puts a conversation into the form that templates expect, and renders it.
class ChatFormat {
 public:
  ChatFormat(const Checkpoint& checkpoint, Tokenizer tokenizer, const EngineOptions& options);

  const std::string& source() const { return template_.source(); }

  // `reader` is null for a model that cannot see.
  ChatPrompt render(const Conversation& conversation, MediaReader* reader, const WantedCheck& check) const;

 private:
  Tokenizer tokenizer_;
  ChatTemplate template_;
  TemplateVariables variables_;
};

}  // namespace quoll
