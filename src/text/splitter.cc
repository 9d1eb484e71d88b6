#include "text/splitter.h"

#include <algorithm>
#include <utility>

#include "text/unicode.h"
#include "text/utf8.h"

namespace quoll {
namespace {

using enum CharacterClass;

// The functions below follow these expressions, alternative by alternative.
constexpr std::pair<std::string_view, Split> kExpressions[] = {
    {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
     R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     Split::kQwen35},
    {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
     R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     Split::kQwen2},
    {R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)", Split::kGpt2},
};

constexpr std::string_view kNewlines = "\r\n";

// Reads text by character class, with marks counted as another class.
class Scanner {
 public:
  Scanner(std::string_view text, CharacterClass marks) : text_(text), marks_(marks) {}

  CharacterClass class_at(size_t at) const { return class_of(first_character(text_.substr(at)).code); }

  // The end of the run of `wanted` characters that starts at `at`.
  size_t skip(size_t at, CharacterClass wanted) const {
    while (at < text_.size()) {
      const Utf8Character character = first_character(text_.substr(at));
      if (class_of(character.code) != wanted) break;
      at += character.size;
    }
    return at;
  }

 private:
  CharacterClass class_of(char32_t code) const {
    const CharacterClass found = classify(code);
    return found == kMark ? marks_ : found;
  }

  std::string_view text_;
  CharacterClass marks_;
};

// 0 if the text does not start with a contraction.
size_t contraction_size(std::string_view text, bool any_case) {
  if (text[0] != '\'') return 0;
  if (any_case && text.starts_with("'ſ")) return 3;  // the long s folds to s
  const auto same = [&](char lower, char byte) { return byte == lower || (any_case && byte == lower - 32); };
  for (const std::string_view ending : {"s", "t", "re", "ve", "m", "ll", "d"}) {
    const std::string_view next = text.substr(1, ending.size());
    if (std::ranges::equal(ending, next, same)) return 1 + ending.size();
  }
  return 0;
}

// \s+(?!\S)|\s+ where the white space ends at `end`: its last character is left for the next word.
size_t spaces_size(std::string_view text, size_t end) {
  if (end == text.size()) return end;
  size_t last = end - 1;
  while ((text[last] & 0xC0) == 0x80) --last;
  return last == 0 ? end : last;
}

size_t qwen_word_size(std::string_view text, CharacterClass marks) {
  if (const size_t size = contraction_size(text, true)) return size;

  const Scanner scanner(text, marks);
  const size_t first_size = first_character(text).size;
  const CharacterClass first = scanner.class_at(0);
  if (first == kNumber) return first_size;
  if (text[0] != '\r' && text[0] != '\n') {
    const size_t end = scanner.skip(first_size, kLetter);
    if (first == kLetter || end > first_size) return end;
  }

  const size_t lead = text[0] == ' ' ? 1 : 0;
  if (const size_t end = scanner.skip(lead, kOther); end > lead) {
    return std::min(text.find_first_not_of(kNewlines, end), text.size());
  }

  const size_t end = scanner.skip(0, kSpace);
  const size_t newline = text.find_last_of(kNewlines, end - 1);
  return newline != std::string_view::npos ? newline + 1 : spaces_size(text, end);
}

size_t gpt2_word_size(std::string_view text) {
  if (const size_t size = contraction_size(text, false)) return size;
  const Scanner scanner(text, kOther);
  const size_t lead = text[0] == ' ' && text.size() > 1 ? 1 : 0;
  const CharacterClass run = scanner.class_at(lead);
  return run == kSpace ? spaces_size(text, scanner.skip(0, kSpace)) : scanner.skip(lead, run);
}

size_t digit_word_size(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Utf8Character character = first_character(text.substr(at));
    if (classify(character.code) == kNumber) return at == 0 ? character.size : at;
    at += character.size;
  }
  return at;
}

}  // namespace

std::optional<Split> find_split(std::string_view expression) {
  for (const auto& [known, split] : kExpressions) {
    if (known == expression) return split;
  }
  return std::nullopt;
}

size_t first_word_size(Split split, std::string_view text) {
  switch (split) {
    case Split::kQwen35: return qwen_word_size(text, kLetter);
    case Split::kQwen2: return qwen_word_size(text, kOther);
    case Split::kGpt2: return gpt2_word_size(text);
    case Split::kDigits: return digit_word_size(text);
  }
  return text.size();
}

}  // namespace quoll
