#pragma once

#include <string>

#include "cli/options.h"

namespace quoll {

// What --help prints for a command.
std::string help_text(Command command);

// The contents of docs/flags.md.
std::string reference_page();

}  // namespace quoll
