#include "engine/json.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/utf8.h"

namespace quoll {
namespace {

constexpr size_t kMaxDepth = 128;         // copying and printing a value recurse
constexpr size_t kMaxKeys = 10'000;       // of one object; an ordered object is searched for each new key
constexpr size_t kMaxValues = 4'000'000;  // each takes tens of bytes once parsed

enum class Surrogate { kNone, kHigh, kLow };

// What the escape at the start of `text` is.
Surrogate surrogate_at(std::string_view text) {
  unsigned code = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return Surrogate::kNone;
  std::from_chars(text.data() + 2, text.data() + 6, code, 16);
  if (code < 0xD800 || code > 0xDFFF) return Surrogate::kNone;
  return code < 0xDC00 ? Surrogate::kHigh : Surrogate::kLow;
}

// Repairs the string that opens at `at`, keeping its length, and returns the offset of its last quote.
size_t repair_string(std::string& text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] != '\\') continue;
    const std::string_view rest = std::string_view(text).substr(at);
    const Surrogate first = surrogate_at(rest);
    if (first == Surrogate::kHigh && surrogate_at(rest.substr(6)) == Surrogate::kLow) {
      at += 6;
    } else if (first != Surrogate::kNone) {
      text.replace(at + 2, 4, "FFFD");
    }
    ++at;
  }
  return at;
}

void check_and_repair(std::string& text, std::string_view subject) {
  std::vector<size_t> keys;  // for each array or object that is open
  size_t values = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') at = repair_string(text, at);
    if (c == '[' || c == '{') keys.push_back(0);
    if ((c == ']' || c == '}') && !keys.empty()) keys.pop_back();
    if (keys.size() > kMaxDepth)
      throw Error(Code::kInvalidInput, "{} nests JSON more than {} levels deep. Flatten it.", subject,
                  kMaxDepth);
    if (c == ':' && !keys.empty() && ++keys.back() > kMaxKeys)
      throw Error(Code::kInvalidInput, "{} has an object with more than {} keys. Send fewer.", subject,
                  kMaxKeys);
    if ((c == ',' || c == '[' || c == '{') && ++values > kMaxValues)
      throw Error(Code::kInvalidInput, "{} has more than {} JSON values. Send fewer.", subject, kMaxValues);
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view subject) {
  if (const auto offset = find_invalid_utf8(text))
    throw Error(Code::kInvalidInput, "{} is not valid UTF-8 at byte offset {}. Encode it as UTF-8.", subject,
                *offset);
  std::string repaired(text);
  check_and_repair(repaired, subject);
  try {
    return Json::parse(repaired);
  } catch (const Json::exception& error) {
    // The library puts its own code first, and ends by quoting input of any length.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);
    throw Error(Code::kInvalidInput, "{} is not valid JSON: {}.", subject,
                reason.substr(0, reason.find("; last read")).substr(0, 200));
  }
}

}  // namespace quoll
