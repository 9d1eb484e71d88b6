#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

namespace quoll {

// Letters to add, drop, change or swap to make `a` into `b`. Time and memory are a.size() * b.size().
inline size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector steps(a.size() + 1, std::vector<size_t>(b.size() + 1));  // between prefixes
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& best = steps[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      const size_t change = a[i - 1] == b[j - 1] ? 0 : 1;
      best = std::min({steps[i - 1][j] + 1, steps[i][j - 1] + 1, steps[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        best = std::min(best, steps[i - 2][j - 2] + 1);
    }
  }
  return steps.back().back();
}

inline bool within_edits(std::string_view a, std::string_view b, size_t max_edits) {
  return a.size() <= b.size() + max_edits && b.size() <= a.size() + max_edits &&
         edit_distance(a, b) <= max_edits;
}

}  // namespace quoll
