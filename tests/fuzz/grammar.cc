// The input is "g" and GBNF, "s" and a JSON schema, or "t" and a tool's parameters. The bytes after a zero
// byte steer a walk through the grammar, as a model's choices would.
#include <nlohmann/json.hpp>

#include "chat/output_format.h"
#include "grammar/gbnf.h"
#include "grammar/matcher.h"
#include "support.h"
#include "text/json.h"

namespace quoll::fuzz {
namespace {

constexpr size_t kLongestWalk = 64;

std::shared_ptr<const Grammar> compile(char kind, std::string_view source) {
  if (kind == 'g') return compile_gbnf(source);
  const nlohmann::ordered_json schema = parse_json(source, "The schema");
  return compile_format(kind == 's' ? OutputFormat{.schema = &schema}
                                    : OutputFormat{.functions = {{"f", &schema}}})
      .grammar;
}

// JSON sets no limit on a number, and the library refuses one that no double holds.
bool is_json(const std::string& text) {
  try {
    return !nlohmann::ordered_json::parse(text).is_discarded();
  } catch (const nlohmann::ordered_json::out_of_range&) {
    return true;
  } catch (const nlohmann::ordered_json::parse_error&) {
    return false;
  }
}

}  // namespace

void run(std::string_view input) {
  if (input.empty()) return;
  const char kind = input.front();
  input.remove_prefix(1);
  Matcher matcher(compile(kind, take_part(input)));
  Matcher::State state = matcher.start();
  std::string text;
  for (const char wish : input.substr(0, kLongestWalk)) {
    matcher.refill();
    Matcher::State next = Matcher::kDead;
    auto byte = static_cast<uint8_t>(wish);
    for (int tried = 0; tried < 256 && (next = matcher.after_byte(state, byte)) == Matcher::kDead; ++tried)
      ++byte;
    if (next == Matcher::kDead) return require(matcher.is_complete(state), "a text can always go on or end");
    text += static_cast<char>(byte);
    state = text.size() % 16 == 0 ? matcher.keep_only(next) : next;
    if (kind == 's' && matcher.is_complete(state)) require(is_json(text), "what fits a schema is JSON");
  }
}

}  // namespace quoll::fuzz
