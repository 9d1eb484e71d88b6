// Changes to the logits of single tokens. `history` is the prompt and the reply so far. A finite logit stays
// finite unless it is forbidden.
#pragma once

#include <cstdint>
#include <span>

#include "base/token.h"
#include "sampling/sampling.h"

namespace quoll {

class Tokenizer;

// The tokens that a penalty over the last `last_n` may change.
std::span<const Token> penalty_window(std::span<const Token> history, int64_t last_n);

// The tokens that the presence and frequency penalties count.
std::span<const Token> presence_window(const Sampling& sampling, std::span<const Token> history,
                                       size_t prompt_size);

void apply_logit_bias(const Sampling& sampling, std::span<float> logits);

// The repetition, frequency and presence penalties.
void apply_penalties(const Sampling& sampling, std::span<const Token> history, size_t prompt_size,
                     std::span<float> logits);

// DRY: lowers each token that would carry on a repetition of earlier text, the more the longer that is.
void apply_dry(const Sampling& sampling, std::span<const Token> history, const Tokenizer& tokenizer,
               std::span<float> logits);

}  // namespace quoll
