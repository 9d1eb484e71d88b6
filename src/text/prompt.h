#pragma once

#include <string>
#include <vector>

namespace quoll {

// Who wrote a stretch of a prompt. Only the template's text can spell an added token.
enum class Author { kTemplate, kUser };

struct Span {
  std::string text;
  Author author = Author::kUser;

  bool operator==(const Span&) const = default;
};

// A rendered conversation. Everything that came with the request, roles and tools too, is the user's.
using Prompt = std::vector<Span>;

inline std::string joined_text(const Prompt& prompt) {
  std::string text;
  for (const Span& span : prompt) text += span.text;
  return text;
}

}  // namespace quoll
