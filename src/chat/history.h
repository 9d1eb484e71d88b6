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

// The template's variable "messages". `keep_thinking` makes a note of every question but the first, for a
// template that has no preserve_thinking of its own.
Json template_messages(std::span<const Message> messages, bool keep_thinking);

void unwrap_notes(Prompt& prompt);

}  // namespace quoll
