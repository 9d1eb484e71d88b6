#pragma once

#include <map>

#include "grammar/builder.h"

namespace quoll {

// The pieces of JSON text that do not depend on a schema.
class JsonSyntax {
 public:
  explicit JsonSyntax(GrammarBuilder& builder);

  // One character of a string, escaped where it must be. If any is allowed, so is every escape.
  Symbol character(const CharSet& set);
  Symbol quoted(Symbol characters);

 private:
  GrammarBuilder& builder_;
  std::map<CharSet, Symbol> characters_;

 public:
  // White space is bounded, since a model that may write any amount sometimes writes nothing else.
  const Symbol space;
  const Symbol comma;
  const Symbol colon;
};

}  // namespace quoll
