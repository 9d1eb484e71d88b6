#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <string_view>

#include "grammar/token_set.h"
#include "grammar/token_trie.h"
#include "text/tokenizer.h"

namespace quoll {

// What every job needs to know about the model.
class ReplyRules {
 public:
  ReplyRules(Tokenizer model_tokenizer, size_t vocabulary, size_t context_tokens);

  // What the token adds to a reply's text.
  std::string_view text_of(Token token) const;

  // Built by the first request that has a grammar, on that request's thread.
  const TokenTrie& trie() const;

  Tokenizer tokenizer;
  size_t context;
  TokenSet usable;          // the ids that have a token
  TokenSet usable_but_end;  // and that do not end a reply

 private:
  size_t vocabulary_;
  mutable std::mutex mutex_;
  mutable std::optional<TokenTrie> trie_;
};

}  // namespace quoll
