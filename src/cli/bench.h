#pragma once

#include "cli/options.h"

namespace quoll {

// Times the forward pass alone, without tokenizer, sampling or HTTP, and prints the results.
void run_bench(const Options& options);

}  // namespace quoll
