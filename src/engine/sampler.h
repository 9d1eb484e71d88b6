#pragma once

#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "base/token.h"
#include "engine/request.h"
#include "engine/sampling.h"

namespace quoll {

// For each id of the vocabulary, whether it must not be chosen.
using TokenMask = std::vector<bool>;

// Chooses one request's tokens. The same seed and logits give the same tokens.
class Sampler {
 public:
  explicit Sampler(const Sampling& sampling);

  // Throws if no token that is allowed has a finite logit.
  Token sample(std::span<const float> logits, const TokenMask& barred);

 private:
  Sampling sampling_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;  // `logprob` holds the logit
  std::vector<float> weights_;
};

// The token with its log-probability and the `count` best tokens, from a softmax over every logit.
GeneratedToken with_logprobs(Token token, std::span<const float> logits, size_t count);

}  // namespace quoll
