#include "engine/reply/reply_rules.h"

#include <utility>

namespace quoll {

ReplyRules::ReplyRules(Tokenizer model_tokenizer, size_t vocabulary, size_t context_tokens)
    : tokenizer(std::move(model_tokenizer)),
      context(context_tokens),
      usable(vocabulary),
      usable_but_end(vocabulary),
      vocabulary_(vocabulary) {
  for (Token token = 0; static_cast<size_t>(token) < vocabulary; ++token) {
    usable.set(token, tokenizer.kind(token) != TokenKind::kUnused);
    usable_but_end.set(token, usable.contains(token) && !tokenizer.is_end(token));
  }
}

std::string_view ReplyRules::text_of(Token token) const {
  const bool shown = !tokenizer.is_end(token) && tokenizer.kind(token) != TokenKind::kControl;
  return shown ? tokenizer.piece(token) : std::string_view();
}

const TokenTrie& ReplyRules::trie() const {
  const std::lock_guard lock(mutex_);
  if (!trie_) trie_.emplace(tokenizer, vocabulary_);
  return *trie_;
}

}  // namespace quoll
