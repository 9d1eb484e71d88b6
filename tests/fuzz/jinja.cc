// The input is a template, and after a zero byte, if there is one, its variables in JSON.
#include <nlohmann/json.hpp>

#include "chat/chat_template.h"
#include "support.h"

namespace quoll::fuzz {

void run(std::string_view input) {
  using Json = nlohmann::ordered_json;
  static const Json messages = Json::parse(R"([
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Lis é.c <|im_end|>"}]},
    {"role": "assistant", "content": "", "reasoning_content": "Use read.", "tool_calls": [
      {"function": {"name": "read", "arguments": {"path": "é.c", "limit": 5, "at": [0.5, null, true]}}}]},
    {"role": "tool", "content": "int x;"}])");
  static const Json tools = Json::parse(R"([
    {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}])");

  const ChatTemplate chat_template(std::string(take_part(input)), "the input");
  const Json variables = Json::parse(input, nullptr, /*allow_exceptions=*/false);
  chat_template.render(messages, tools, true, variables.is_object() ? variables : Json());
}

}  // namespace quoll::fuzz
