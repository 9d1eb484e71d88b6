#pragma once

#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "grammar/builder.h"
#include "grammar/pattern.h"
#include "grammar/schema_document.h"

namespace quoll {

// The patterns that match a key, as ascending indices.
using PatternMatches = std::vector<size_t>;

// Any key but `declared`, followed by what `rest` returns for the patterns that match that key.
Symbol undeclared_key(const std::set<std::string>& declared, std::span<const Pattern> patterns,
                      const Spelling& spelling, const std::function<Symbol(const PatternMatches&)>& rest,
                      GrammarBuilder& builder, SchemaDocument& document);

}  // namespace quoll
