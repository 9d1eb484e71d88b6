#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quoll {

// The length of the longest end of `text` that more text could complete to `word`.
size_t unfinished_match(std::string_view text, std::string_view word);

// Ends a reply before the first stop string to be completed, however the text is cut into pieces.
class StopStrings {
 public:
  // Empty strings are ignored.
  explicit StopStrings(std::vector<std::string> strings);

  // Returns the text that can be no part of a stop string, and holds back the rest.
  std::string push(std::string_view text);

  // What was held back, for a reply that ends in another way.
  std::string finish();

  // Once this is set, no more text is returned.
  const std::optional<std::string>& found() const { return found_; }

 private:
  std::vector<std::string> strings_;
  std::string held_;
  std::optional<std::string> found_;
};

}  // namespace quoll
