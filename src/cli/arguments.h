#pragma once

#include <span>
#include <string_view>

#include "cli/flags.h"

namespace quoll {

// Reads the arguments after the program's name, and the variables of the flags that they leave out.
Options parse_arguments(std::span<const std::string_view> arguments);

// The options of a further model: the same arguments, less those that describe the model which they name,
// over `sections`, of which the earlier win.
Options options_of_model(const Options& base, std::span<const Section> sections);

}  // namespace quoll
