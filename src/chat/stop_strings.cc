#include "chat/stop_strings.h"

#include <algorithm>
#include <utility>

namespace quoll {

size_t unfinished_match(std::string_view text, std::string_view word) {
  size_t length = std::min(text.size(), word.size() - 1);
  while (length > 0 && !text.ends_with(word.substr(0, length))) --length;
  return length;
}

StopStrings::StopStrings(std::vector<std::string> strings) : strings_(std::move(strings)) {
  std::erase(strings_, std::string());
}

std::string StopStrings::push(std::string_view text) {
  if (found_) return {};
  held_ += text;

  std::pair<size_t, size_t> first{std::string::npos, 0};  // end and start of the match that ends first
  size_t unfinished = 0;
  for (const std::string& string : strings_) {
    const size_t start = held_.find(string);
    if (start == std::string::npos) {
      unfinished = std::max(unfinished, unfinished_match(held_, string));
    } else if (const std::pair match{start + string.size(), start}; match < first) {
      first = match;
      found_ = string;
    }
  }
  if (found_) return finish().substr(0, first.second);

  std::string certain = held_.substr(0, held_.size() - unfinished);
  held_.erase(0, certain.size());
  return certain;
}

std::string StopStrings::finish() { return std::exchange(held_, {}); }

}  // namespace quoll
