#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <unordered_map>

#include "grammar/matcher.h"
#include "grammar/token_set.h"
#include "grammar/token_trie.h"

namespace quoll {

// Follows one reply through a grammar, and says which tokens may come next. A token that ends the reply may
// come once the text is complete. Throws as Matcher does.
class TokenMatcher {
 public:
  TokenMatcher(std::shared_ptr<const Grammar> grammar, const TokenTrie& trie);

  // Costs a look-up for each byte of the token.
  bool allows(Token token);

  // Every such token. This walks the trie, unless the set is known from an earlier visit to this state.
  const TokenSet& allowed();

  bool is_complete() const { return matcher_.is_complete(state_); }

  void accept(Token token);
  // Returns false, and stays where it is, if the grammar does not allow the text.
  bool accept(std::string_view text);

 private:
  using State = Matcher::State;

  State after_whole_token(Token token);
  TokenSet find_allowed();
  void move_to(State state);

  const TokenTrie& trie_;
  Matcher matcher_;
  State state_;
  std::unordered_map<State, TokenSet> known_;
};

}  // namespace quoll
