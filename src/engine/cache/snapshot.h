#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/token.h"
#include "model/sequence.h"

namespace quoll {

// How likely it is that a later prompt goes on from a position.
enum class Priority {
  kLow,     // only after an unusual edit; first to be evicted, and not written to disk
  kLatest,  // the end of a conversation; it becomes kLow when the conversation moves on
  kAnchor,  // many prompts share what lies before it
};

// Tokens as the cache knows them. Those of different scopes have nothing in common; see Request::cache_scope.
struct ScopedTokens {
  std::string_view scope;
  std::span<const Token> tokens;

  ScopedTokens first(size_t count) const { return {scope, tokens.first(count)}; }
};

// A sequence as it was after `tokens`. The prompt cache owns it, and the disk's writer may read it.
struct Snapshot {
  Snapshot(ScopedTokens computed, Sequence after, Priority first_priority)
      : scope(computed.scope),
        tokens(computed.tokens.begin(), computed.tokens.end()),
        sequence(std::move(after)),
        priority(first_priority) {}

  const std::string scope;
  const std::vector<Token> tokens;
  const Sequence sequence;
  std::atomic<Priority> priority;
  std::atomic<int> unsaved = 0;  // times that it is in the writer's queue or hands
};

inline size_t common_length(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace quoll
