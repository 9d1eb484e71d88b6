#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace quoll {

using Json = nlohmann::ordered_json;

// Parses JSON that came from outside. An escaped surrogate without its partner, which JavaScript
// writes when it cuts a string inside an emoji, is read as U+FFFD. Throws kInvalidInput, starting with
// `subject` ("The request"), for bad syntax, bad UTF-8, or more nesting or values than is allowed.
Json parse_json(std::string_view text, std::string_view subject);

}  // namespace quoll
