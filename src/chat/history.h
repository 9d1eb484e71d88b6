// Brings any client's history into a form that the family's templates accept.
//
// The templates drop all thinking that came before the last question, and take each turn of the user for a
// question unless it is wrapped in <tool_response>. So a turn that is only a note, such as a late system
// message, goes to the template in that wrapping, which is then taken out of the prompt again.
#pragma once

#include <span>

#include "chat/conversation.h"
#include "text/json.h"
#include "text/prompt.h"

namespace quoll {

// What a template does not do for itself.
struct HistoryHelp {
  bool keep_thinking = false;   // makes a note of every question but the first, in place of preserve_thinking
  bool split_thinking = false;  // moves a thinking block from a reply's text to its reasoning_content
};

// The template's variable "messages".
Json template_messages(std::span<const Message> messages, HistoryHelp help = {});

void unwrap_notes(Prompt& prompt);

}  // namespace quoll
