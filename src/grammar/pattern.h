#pragma once

#include <functional>
#include <optional>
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

}  // namespace quoll
