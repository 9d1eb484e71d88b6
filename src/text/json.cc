#include "text/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "text/utf8.h"

namespace quoll {

Json parse_json(std::string_view text, std::string_view subject) {
  // An ordered object is searched for each new key, and a value takes tens of bytes once parsed.
  constexpr JsonRules kRules{.max_keys = 10'000, .max_values = 4'000'000};
  if (const auto offset = find_invalid_utf8(text))
    throw Error(Code::kInvalidInput, "{} is not valid UTF-8 at byte offset {}. Encode it as UTF-8.", subject,
                *offset);
  try {
    return parse_json_text<Json>(text, kRules);
  } catch (const JsonFault& fault) {
    throw Error(Code::kInvalidInput, "{} {}.{}", subject, fault.what(),
                fault.past_limit ? " Send less." : "");
  }
}

}  // namespace quoll
