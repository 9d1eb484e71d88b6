#pragma once

#include <cstddef>

#include "engine/engine.h"

namespace quoll {

// A request as the options describe it, with their grammar or schema compiled. Throws if they are wrong.
Request default_request(const EngineOptions& options, const Sampling& sampling, const Tokenizer& tokenizer,
                        size_t vocabulary);

// Throws for settings past the limits. The first time that the repetition penalty is too high, it warns.
void check_sampling(const Sampling& sampling, size_t vocabulary);

}  // namespace quoll
