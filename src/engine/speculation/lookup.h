#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"

namespace quoll {

// Finds where the end of a text has occurred before, as it does when a model copies code with small changes.
class Lookup {
 public:
  struct Match {
    size_t length = 0;         // of the repeated stretch, counted only as far as it tells matches apart
    std::vector<Token> after;  // what followed it
  };

  explicit Lookup(size_t least_match);

  // The longest earlier match, with `count` tokens after it; or none. `text` only ever grows between calls.
  Match find(std::span<const Token> text, size_t count);

 private:
  size_t bucket_of(std::span<const Token> text, size_t end) const;

  size_t least_match_;
  size_t key_length_;
  // Positions at which a key ends, chained from the latest to the earliest. 0 ends a chain.
  std::vector<uint32_t> latest_, earlier_;
  size_t distance_ = 0;  // back to the last match, which wins ties: an edit goes on where it was
};

}  // namespace quoll
