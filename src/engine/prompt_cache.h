#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/token.h"
#include "model/sequence.h"

namespace quoll {

// The sequences of the latest requests, kept so that a prompt which starts with the same tokens need
// not compute them again. For one thread.
class PromptCache {
 public:
  // The longest start of `prompt` that can be had. It is never all of it, since the last token must
  // be computed for its logits.
  Sequence resume(std::span<const Token> prompt);

  // `tokens` starts with those that `sequence` has computed.
  void keep(std::span<const Token> tokens, Sequence sequence);

  // Forgets the oldest sequences until at most `count` remain.
  void shrink_to(size_t count);

 private:
  struct Entry {
    std::vector<Token> tokens;
    Sequence sequence;
  };

  std::vector<Entry> entries_;  // oldest first
};

}  // namespace quoll
