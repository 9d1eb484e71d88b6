#include "grammar/token_matcher.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace quoll {
namespace {

constexpr size_t kMaxKnownSets = 128;  // 31 kB each at a vocabulary of 248K

}  // namespace

TokenMatcher::TokenMatcher(std::shared_ptr<const Grammar> grammar, const TokenTrie& trie)
    : trie_(trie), matcher_(std::move(grammar)), state_(matcher_.start()) {}

TokenMatcher::State TokenMatcher::after_whole_token(Token token) {
  const std::vector<Token>& named = matcher_.grammar().tokens;
  if (named.empty()) return Matcher::kDead;
  const size_t index = std::find(named.begin(), named.end(), token) - named.begin();
  if (index == named.size() && trie_.tokenizer.is_end(token)) return Matcher::kDead;
  return matcher_.after_token(state_, index);
}

bool TokenMatcher::allows(Token token) {
  if (trie_.tokenizer.is_end(token)) return is_complete() || matcher_.is_complete(after_whole_token(token));
  const std::string_view text = trie_.text(token);
  return after_whole_token(token) != Matcher::kDead ||
         (!text.empty() && matcher_.after_text(state_, text) != Matcher::kDead);
}

TokenSet TokenMatcher::find_allowed() {
  const std::vector<Token>& named = matcher_.grammar().tokens;
  const bool any_other = matcher_.after_token(state_, named.size()) != Matcher::kDead;
  TokenSet tokens(trie_.vocabulary, any_other);

  std::vector<State> path(trie_.longest + 1, state_);
  for (size_t i = any_other ? trie_.nodes.size() : 0; i < trie_.nodes.size();) {
    const TokenTrie::Node& node = trie_.nodes[i];
    const State next = matcher_.after_byte(path[node.depth], node.byte);
    if (next == Matcher::kDead) {
      i = node.after;
      continue;
    }
    if (node.token != TokenTrie::kNone) tokens.set(node.token);
    path[node.depth + 1] = next;
    ++i;
  }

  for (const std::span<const Token> special : {std::span(named), trie_.tokenizer.end_tokens()})
    for (const Token token : special)
      if (static_cast<size_t>(token) < trie_.vocabulary) tokens.set(token, allows(token));
  return tokens;
}

const TokenSet& TokenMatcher::allowed() {
  if (const auto found = known_.find(state_); found != known_.end()) return found->second;
  if (known_.size() == kMaxKnownSets) known_.clear();
  return known_.emplace(state_, find_allowed()).first->second;
}

void TokenMatcher::move_to(State state) {
  state_ = state;
  matcher_.refill();
  if (!matcher_.is_crowded()) return;
  state_ = matcher_.keep_only(state_);
  known_.clear();
}

void TokenMatcher::accept(Token token) {
  const std::string_view text = trie_.text(token);
  const State by_text = text.empty() ? Matcher::kDead : matcher_.after_text(state_, text);
  move_to(matcher_.either(by_text, after_whole_token(token)));
}

bool TokenMatcher::accept(std::string_view text) {
  const State next = matcher_.after_text(state_, text);
  if (next != Matcher::kDead) move_to(next);
  return next != Matcher::kDead;
}

}  // namespace quoll
