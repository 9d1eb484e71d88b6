#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/prompt.h"

namespace quoll::jinja {

// A string that knows who wrote each of its bytes. Offsets count bytes.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Author author = Author::kTemplate) { append(bytes, author); }

  std::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  Author author_at(size_t offset) const;

  void append(std::string_view bytes, Author author = Author::kTemplate);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, size_t begin, size_t end);
  Text part(size_t begin, size_t end) const;

  Prompt spans() const;

 private:
  size_t borders_up_to(size_t offset) const;

  std::string bytes_;
  std::vector<uint32_t> borders_;  // where the author changes; it is the template before the first
};

// What follows behaves as Python's str does, and keeps the authors.

bool is_space(char32_t code);
size_t count_characters(std::string_view bytes);

// Where each character starts, and then the size.
std::vector<uint32_t> character_offsets(std::string_view bytes);

// What is left without the leading or trailing characters that are in `set`; with no set, white space.
std::string_view strip_left(std::string_view bytes, std::optional<std::string_view> set = {});
std::string_view strip_right(std::string_view bytes, std::optional<std::string_view> set = {});

enum class Side { kLeft, kRight, kBoth };
Text strip(const Text& text, Side side, std::optional<std::string_view> set = {});

// Cuts at most `limit` times, counted from the left or the right. With no separator, at white space.
std::vector<Text> split(const Text& text, std::optional<std::string_view> separator, size_t limit, Side from);
std::vector<Text> split_lines(const Text& text);
Text replace(const Text& text, std::string_view old, const Text& replacement, size_t limit);

enum class Case {
  kUpper,
  kLower,
  kCapital,      // the first character
  kTitle,        // each letter that follows no letter, as str.title has it
  kTitleFilter,  // each character after white space, a dash or a bracket, as Jinja's filter has it
};
Text change_case(const Text& text, Case wanted);

}  // namespace quoll::jinja
