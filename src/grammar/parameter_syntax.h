#pragma once

#include <cstdint>
#include <vector>

#include "grammar/builder.h"

namespace quoll {

// A call's string argument is bare text, with no way to escape the tags around it.
class ParameterSyntax {
 public:
  static constexpr uint32_t kLargestMinimum = 16;

  explicit ParameterSyntax(GrammarBuilder& builder) : builder_(builder) {}

  // Text of `min` characters or more that holds none of a call's tags.
  Symbol text_without_tags(uint32_t min);

 private:
  GrammarBuilder& builder_;
  std::vector<std::vector<Symbol>> rules_;  // [characters still needed, beginning of a tag just read]
};

}  // namespace quoll
