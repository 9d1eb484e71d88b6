#pragma once

#include <cmath>

#include "backend/backend.h"

namespace quoll {

// The cosine and sine of each rotary pair.
inline void find_turns(const Rope& rope, const Position& position, float* turns) {
  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    const double angle = rope.frequencies[pair] * position[rope.axes[pair]];
    turns[2 * pair] = static_cast<float>(std::cos(angle) * rope.magnitude);
    turns[2 * pair + 1] = static_cast<float>(std::sin(angle) * rope.magnitude);
  }
}

inline void turn_head(const Rope& rope, const float* turns, float* head) {
  const size_t pairs = rope.frequencies.size();
  const size_t step = rope.adjacent_pairs ? 2 : 1;
  const size_t partner = rope.adjacent_pairs ? 1 : pairs;
  for (size_t pair = 0; pair < pairs; ++pair, head += step, turns += 2) {
    const float a = head[0];
    const float b = head[partner];
    head[0] = a * turns[0] - b * turns[1];
    head[partner] = b * turns[0] + a * turns[1];
  }
}

}  // namespace quoll
