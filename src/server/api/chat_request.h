// The readers that the three chat APIs share.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_request.h"
#include "server/api/fields.h"

namespace quoll {

// The parts of a chat completion's message are pieces of one text. The blocks of the other APIs are texts of
// their own, which get a line break between them if they have no white space there.
enum class Joining { kPieces, kBlocks };

// The text of a field that is a string or an array of parts. Its images and videos are attached to
// `conversation`.
std::string read_text(const Fields& owner, const char* key, Role role, Joining joining,
                      Conversation& conversation);

void append_block(std::string& text, std::string_view block);

Role read_role(const Fields& message);

// A past call's arguments as JSON text, whether they came as that or as an object.
std::string read_arguments(const Fields& call, const char* key);

// Adds "messages", which may hold OpenAI's fields or Anthropic's blocks, since some clients mix them. A final
// assistant message is continued, unless the request says how the prompt ends.
void read_messages(const Fields& body, Joining joining, Conversation& conversation);

// A function in the form that templates know, from any API's flat form of it.
std::string function_tool(const std::string& name, const std::string& description, const Json* parameters);
std::string read_flat_tool(const Fields& tool);

// "tool_choice" and "parallel_tool_calls" in any API's form. The tools must have been read.
void read_tool_choice(const Fields& body, ChatRequest& chat);

// Every API's switches for thinking, and "chat_template_kwargs".
void read_thinking(const Fields& body, ChatRequest& chat);

// The schema of a format such as {"type": "json_schema", "schema": {...}}; null for plain text.
const Json* read_output_format(const Fields& format);

// For the APIs that take Quoll's own fields too: `body` without the `consumed` keys, under its
// "extra_params".
Json native_fields(const Fields& body, std::initializer_list<std::string_view> consumed);

ChatRequest read_chat_completion(const Fields& body);

}  // namespace quoll
