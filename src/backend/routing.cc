#include "backend/routing.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace quoll {

// The softmax over all experts, renormalised over the best few, is the softmax over those few.
float choose_experts(std::span<float> scores, std::span<Choice> chosen, bool renormalised) {
  for (Choice& choice : chosen) {
    const auto best = std::ranges::max_element(scores);
    choice = {static_cast<size_t>(best - scores.begin()), *best};
    *best = -std::numeric_limits<float>::infinity();
  }
  const float top = chosen.front().weight, last = chosen.back().weight;
  float total = 0;
  for (Choice& choice : chosen) total += choice.weight = std::exp(choice.weight - top);
  if (!renormalised)
    for (const float score : scores) total += std::exp(score - top);
  for (Choice& choice : chosen) choice.weight /= total;
  return last;
}

}  // namespace quoll
