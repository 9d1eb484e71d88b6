#pragma once

#include <cstddef>
#include <span>

namespace quoll {

struct Choice {
  size_t expert;
  float weight;
};

// Fills `chosen` with the experts of the best scores, the best first, and returns the last one's score.
// Their `scores` become minus infinity. Their weights are their softmax, among all experts unless
// `renormalised`.
float choose_experts(std::span<float> scores, std::span<Choice> chosen, bool renormalised = true);

}  // namespace quoll
