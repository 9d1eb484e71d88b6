// The input is a byte of switches, a byte that says how the reply is cut into pieces, the reply, and after a
// zero byte, if there is one, a tool's declaration.
#include <nlohmann/json.hpp>

#include "chat/reply_parser.h"
#include "support.h"
#include "text/utf8.h"

namespace quoll::fuzz {
namespace {

using Kind = ReplyEvent::Kind;

const char* const kRead = R"({"type": "function", "function": {"name": "read", "parameters": {"properties": {
  "path": {"type": "string"}, "limit": {"type": "integer"}, "rows": {"type": "array"}, "any": {},
  "note": {"type": ["string", "null"]}}}}})";

// The events, with neighbours of one kind joined.
std::vector<ReplyEvent> parse(const ReplyFormat& format, std::string_view reply, size_t piece, bool cut_off) {
  ReplyParser parser(format);
  std::vector<ReplyEvent> joined;
  const auto add = [&](const std::vector<ReplyEvent>& events) {
    for (const ReplyEvent& event : events) {
      const bool is_text = event.kind != Kind::kCallStart && event.kind != Kind::kCallEnd;
      if (is_text && !joined.empty() && joined.back().kind == event.kind) {
        joined.back().text += event.text;
      } else {
        joined.push_back(event);
      }
    }
  };
  for (size_t start = 0; start < reply.size(); start += piece) add(parser.push(reply.substr(start, piece)));
  add(parser.finish(cut_off));
  for (const ToolCall& call : parser.calls())
    require(nlohmann::json::parse(call.arguments, nullptr, /*allow_exceptions=*/false).is_object(),
            "a call's arguments are a JSON object");
  return joined;
}

}  // namespace

void run(std::string_view input) {
  if (input.size() < 2) return;
  const auto on = [switches = input[0]](int bit) { return (switches >> bit & 1) != 0; };
  const size_t piece = 1 + (input[1] & 15);
  input.remove_prefix(2);
  const std::string reply = replace_invalid_utf8(take_part(input));  // as the engine passes it on

  static const auto usual = std::make_shared<const ToolTypes>(std::vector<std::string>{kRead});
  ReplyFormat format{.in_reasoning = on(0),
                     .split_reasoning = !on(1),
                     .tools = on(2) ? nullptr : usual,
                     .parallel_calls = !on(3),
                     .stream_arguments = on(4)};
  if (!input.empty()) format.tools = std::make_shared<const ToolTypes>(std::vector{std::string(input)});
  try {
    const std::vector<ReplyEvent> whole = parse(format, reply, reply.size(), on(5));
    require(parse(format, reply, piece, on(5)) == whole, "streamed equals unstreamed");
    for (const ReplyEvent& event : whole) require(!find_invalid_utf8(event.text), "no character is cut");
  } catch (const Error&) {
    require(false, "any reply is accepted");
  }
}

}  // namespace quoll::fuzz
