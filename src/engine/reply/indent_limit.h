#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace quoll {

// Finds the first line, after a reply's first, that is indented less than it must be. Blank lines pass.
class IndentLimit {
 public:
  explicit IndentLimit(size_t min_indent) : min_indent_(min_indent) {}

  // Takes more text, and returns the offset in it of such a line's first character that is not blank.
  std::optional<size_t> find_breach(std::string_view text) {
    for (size_t i = 0; i < text.size(); ++i) {
      if (text[i] == '\n') {
        missing_ = min_indent_;
      } else if (missing_ > 0 && (text[i] == ' ' || text[i] == '\t')) {
        --missing_;
      } else if (missing_ > 0 && text[i] != '\r') {
        return i;
      }
    }
    return std::nullopt;
  }

 private:
  size_t min_indent_;
  size_t missing_ = 0;  // of this line's indentation
};

}  // namespace quoll
