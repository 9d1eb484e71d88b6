#include "engine/prompt_cache.h"

#include <algorithm>
#include <utility>

namespace quoll {

Sequence PromptCache::resume(std::span<const Token> prompt) {
  const std::span<const Token> reusable = prompt.first(prompt.size() - 1);
  Sequence best;
  auto source = entries_.end();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    const auto shared =
        static_cast<size_t>(std::ranges::mismatch(reusable, entry->tokens).in1 - reusable.begin());
    if (shared <= best.length()) continue;
    Sequence copy = entry->sequence;
    if (!copy.rewind(shared)) continue;
    best = std::move(copy);
    source = entry;
  }
  // A sequence that is continued from its end is handed over, which spares copying its state.
  if (source != entries_.end() && source->tokens.size() == best.length()) entries_.erase(source);
  return best;
}

void PromptCache::keep(std::span<const Token> tokens, Sequence sequence) {
  if (sequence.length() == 0) return;
  const std::span<const Token> computed = tokens.first(sequence.length());
  std::erase_if(entries_, [&](const Entry& entry) { return std::ranges::equal(entry.tokens, computed); });
  entries_.push_back({{computed.begin(), computed.end()}, std::move(sequence)});
}

void PromptCache::shrink_to(size_t count) {
  if (entries_.size() > count) entries_.erase(entries_.begin(), entries_.end() - count);
}

}  // namespace quoll
