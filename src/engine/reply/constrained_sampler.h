#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/reply/reply_rules.h"
#include "engine/request.h"
#include "grammar/token_matcher.h"
#include "sampling/sampler.h"
#include "text/utf8.h"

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

  // `history` is the prompt and the reply so far, and `logits` are the model's for what comes next. `parser`
  // has read that reply.
  GeneratedToken choose(const Logits& logits, std::span<const Token> history, ReplyParser& parser);

  const Sampler& sampler() const { return sampler_; }

  // Why the thinking block was closed for the model; empty if it was not.
  const std::string& warning() const { return warning_; }

 private:
  void limit_thinking(std::span<const Token> history, ReplyParser& parser);
  Token sample(const Logits& logits, std::span<const Token> history, const ReplyParser& parser);
  bool overrule(Token token, ReplyParser& parser);
  void close_thinking(ReplyParser& parser, const std::string& message, std::string warning);
  void force(std::span<const Token> tokens);
  void follow_grammar(Token token);
  void notice_strict_call(const ReplyParser& parser);
  bool is_constrained() const { return grammar_ && triggers_.empty(); }

  const ReplyRules& rules_;
  Reasoning reasoning_;
  bool may_call_, bare_tags_;
  bool ignore_eos_;
  std::optional<size_t> logprobs_;
  bool post_sampling_probs_;

  Sampler sampler_;
  size_t thought_ = 0, blank_ = 0;  // tokens in the thinking block, and between it and the answer
  Utf8Decoder thinking_;            // to know where a character ends
  std::vector<Token> forced_;       // still to be written, last first
  std::string warning_;

  std::optional<TokenMatcher> grammar_;
  std::vector<std::string> triggers_;  // emptied when one is found
  std::string untriggered_;            // the end of the answer, while there are triggers

  std::optional<TokenMatcher> strict_start_;  // where every call of a strict tool starts from
  std::optional<TokenMatcher> strict_call_;   // in such a call
};

// For the parser of a request's reply.
ReplyFormat reply_format_of(const Request& request);

}  // namespace quoll
