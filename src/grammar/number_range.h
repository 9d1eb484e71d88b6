#pragma once

#include <optional>
#include <string>

#include "grammar/builder.h"

namespace quoll {

struct NumberBound {
  std::string text;  // a JSON number
  bool exclusive = false;
};

// JSON numbers between the bounds. With a bound they have no exponent, and fractions end at 15 digits in all
// unless a bound has more, so that reading one as a double cannot round it past the bound.
Symbol number_range(GrammarBuilder& builder, const std::optional<NumberBound>& lowest,
                    const std::optional<NumberBound>& highest, bool fractions);

}  // namespace quoll
