#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string_view>

#include "grammar/builder.h"

namespace quoll {

// How one character of a set is written: in a JSON string, some must be escaped.
using Spelling = std::function<Symbol(const CharSet&)>;

struct CompiledPattern {
  Symbol symbol;
  bool counts_characters = false;  // it repeats one character, so its bounds are those of the length
};

// Text in which an ECMAScript regular expression finds a match. Nothing if the expression is malformed or
// uses more than is known here: classes, groups, alternatives, repetitions, and anchors at its ends.
std::optional<CompiledPattern> compile_pattern(std::string_view pattern, GrammarBuilder& builder,
                                               const Spelling& spelling);

// A regular expression on its own, to search text with.
struct Pattern {
  // Nothing where compile_pattern gives nothing.
  static std::optional<Pattern> parse(std::string_view source);

  bool is_found_in(std::string_view text) const;

  std::shared_ptr<const Grammar> grammar;  // over plain UTF-8
  std::set<char32_t> boundaries;           // it treats the characters from one up to the next alike
};

}  // namespace quoll
