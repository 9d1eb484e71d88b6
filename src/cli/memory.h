#pragma once

#include "cli/options.h"

namespace quoll {

// Fills in the defaults for memory and the prompt cache that depend on the command and the machine.
void settle_memory(Options& options);

}  // namespace quoll
