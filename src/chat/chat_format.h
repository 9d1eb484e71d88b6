#pragma once

#include <memory>
#include <string>

#include "chat/chat_prompt.h"
#include "chat/chat_template.h"
#include "chat/conversation.h"
#include "chat/effort_levels.h"
#include "media/document.h"
#include "text/tokenizer.h"

namespace quoll {

class MediaReader;

struct TemplateOptions {
  std::string source;            // Jinja that replaces the model's template; empty: the model's
  std::string kwargs;            // a JSON object of variables for the template; may be empty
  std::optional<bool> thinking;  // the template's enable_thinking; none: the template decides
  std::string system_message;    // for a conversation that opens with none
};

// Puts a conversation into the form that templates expect, and renders it.
class ChatFormat {
 public:
  ChatFormat(const Checkpoint& checkpoint, Tokenizer tokenizer, const TemplateOptions& options,
             std::unique_ptr<DocumentReader> documents);

  const std::string& source() const { return template_.source(); }

  // `reader` is null for a model without vision. Throws kInvalidInput if the template would drop tools.
  ChatPrompt render(const Conversation& conversation, MediaReader* reader,
                    const CancellationCheck& check) const;

 private:
  Tokenizer tokenizer_;
  ChatTemplate template_;
  TemplateVariables variables_;
  std::string system_message_;
  EffortLevels efforts_;
  bool splits_thinking_;  // for the template
  bool bare_tags_;        // as in ReplyFormat
  std::unique_ptr<DocumentReader> documents_;
};

}  // namespace quoll
