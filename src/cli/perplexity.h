#pragma once

#include "cli/options.h"

namespace quoll {

// Prints a model's perplexity on a text, and how far it is from another model or setting.
void run_perplexity(const Options& options);

}  // namespace quoll
