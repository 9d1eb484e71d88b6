#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/reply/reply_rules.h"
#include "engine/reply/thinking_watch.h"
#include "engine/request.h"
#include "grammar/token_matcher.h"
#include "sampling/sampler.h"

namespace quoll {

// Decides one reply's tokens: it samples them, keeps them to the grammar, and closes the thinking block when
// that must end.
//
// Its state depends only on the tokens that it has returned. To check a draft, ask it about each position in
// turn and stop at the first answer that differs; there is nothing to undo.
class ConstrainedSampler {
 public:
  ConstrainedSampler(const Request& request, const ReplyRules& rules);

  // For Row::exact_logits, at any position of the reply. choose() asks the logits for what else it needs.
  size_t exact_logits() const;

  // `history` is the prompt and the reply so far, and `logits` are the model's for what comes next.
  GeneratedToken choose(const Logits& logits, std::span<const Token> history);

  const Sampler& sampler() const { return sampler_; }

 private:
  void limit_thinking(std::span<const Token> history);
  Token sample(const Logits& logits, std::span<const Token> history);
  bool owes_answer() const;
  bool overrule(Token token);
  void force(std::span<const Token> tokens);
  void follow_grammar(Token token);
  bool is_constrained() const { return grammar_ && triggers_.empty(); }

  const ReplyRules& rules_;
  Reasoning reasoning_;
  bool ignore_eos_;
  std::optional<size_t> logprobs_;
  bool post_sampling_probs_;

  Sampler sampler_;
  ThinkingWatch watch_;
  std::vector<Token> closing_;       // what ends the thinking block
  std::vector<Token> budget_spent_;  // the same, after the budget's message
  std::vector<Token> forced_;        // still to be written, last first

  std::optional<TokenMatcher> grammar_;
  std::vector<std::string> triggers_;  // emptied when one is found
  std::string untriggered_;            // the end of the answer, while there are triggers
};

}  // namespace quoll
