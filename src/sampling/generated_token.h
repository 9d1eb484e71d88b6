#pragma once

#include <vector>

#include "base/token.h"

namespace quoll {

struct Candidate {
  Token token = 0;
  float logprob = 0;  // of the model's own distribution, before any filter or temperature
};

struct GeneratedToken {
  Token token = 0;
  float logprob = 0;           // if the request asked
  std::vector<Candidate> top;  // best first
};

}  // namespace quoll
