#pragma once

#include <span>
#include <string_view>

#include "cli/options.h"

namespace quoll {

// Reads the arguments after the program's name, and the variables of the flags that they leave out.
Options parse_arguments(std::span<const std::string_view> arguments);

}  // namespace quoll
