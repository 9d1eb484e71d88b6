#include "cli/flags/values.h"

#include <cstdlib>

#include "base/error.h"

namespace quoll::flags {

void refuse(const Value& value, std::string_view wanted) {
  throw Error(Code::kInvalidInput, "{} takes {}, not \"{:.200}\".", value.source, wanted, value.text);
}

int64_t integer(const Value& value, int64_t least, int64_t most) {
  const auto number = parse_integer<int64_t>(trimmed(value.text));
  if (!number || *number < least || *number > most)
    refuse(value, fmt::format("a whole number from {} to {}", least, most));
  return *number;
}

size_t count(const Value& value, int64_t least, int64_t most) {
  return static_cast<size_t>(integer(value, least, most));
}

std::optional<size_t> count_or_default(const Value& value, int64_t least_meant, int64_t most) {
  const int64_t number = integer(value, -1, most);
  if (number < least_meant) return std::nullopt;
  return static_cast<size_t>(number);
}

double number(const Value& value, double least, double most) {
  const std::string text(trimmed(value.text));
  char* end = nullptr;
  const double number = std::strtod(text.c_str(), &end);
  if (text.empty() || *end != '\0' || !(number >= least && number <= most))
    refuse(value, fmt::format("a number from {:g} to {:g}", least, most));
  return number;
}

const std::string& nonempty(const Value& value) {
  if (value.text.empty()) refuse(value, "a value");
  return value.text;
}

}  // namespace quoll::flags
