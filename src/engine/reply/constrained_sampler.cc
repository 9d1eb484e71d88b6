#include "engine/reply/constrained_sampler.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/error.h"

namespace quoll {
namespace {

constexpr std::string_view kAfterThinking = "\n\n";
constexpr size_t kLongestCharacter = 4;  // in tokens

std::vector<Token> closing_tokens(const Tokenizer& tokenizer, const std::string& message) {
  return tokenizer.encode(Prompt{{message, Author::kUser},
                                 {fmt::format("\n{}{}", kEndOfThinking, kAfterThinking), Author::kTemplate}});
}

// An answer that has a grammar from its first token cannot open a thinking block.
Reasoning::Start start_of(const Request& request) {
  const bool constrained = request.grammar && request.grammar_triggers.empty();
  const Reasoning::Start start = request.reasoning.start;
  return constrained && start == Reasoning::Start::kClosed ? Reasoning::Start::kRaw : start;
}

}  // namespace

ConstrainedSampler::ConstrainedSampler(const Request& request, const ReplyRules& rules)
    : rules_(rules),
      reasoning_(request.reasoning),
      ignore_eos_(request.ignore_eos),
      logprobs_(request.logprobs),
      post_sampling_probs_(request.post_sampling_probs),
      sampler_(request.sampling, rules.tokenizer),
      watch_(start_of(request)) {
  if (reasoning_.start != Reasoning::Start::kRaw) {
    closing_ = closing_tokens(rules.tokenizer, "");
    budget_spent_ = closing_tokens(rules.tokenizer, reasoning_.budget_message);
  }
  if (request.grammar) {
    grammar_.emplace(request.grammar, rules.trie());
    triggers_ = request.grammar_triggers;
  }
}

size_t ConstrainedSampler::exact_logits() const {
  const bool reports_all = logprobs_ && !post_sampling_probs_;
  return reports_all || !sampler_.needs_few_logits() ? kAllLogits : 0;
}

GeneratedToken ConstrainedSampler::choose(const Logits& logits, std::span<const Token> history) {
  if (forced_.empty() && watch_.is_thinking()) limit_thinking(history);

  GeneratedToken result;
  const bool was_thinking = watch_.is_thinking();
  bool is_sampled = forced_.empty();
  if (is_sampled) result.token = sample(logits, history);
  if (is_sampled && was_thinking) is_sampled = !overrule(result.token);
  if (!is_sampled) {
    result.token = forced_.back();
    forced_.pop_back();
  }

  watch_.push(rules_.text_of(result.token));
  if (is_sampled && !was_thinking && grammar_) follow_grammar(result.token);

  if (!logprobs_) return result;
  if (!post_sampling_probs_) return with_logprobs(result.token, logits, *logprobs_);
  if (is_sampled) return sampler_.with_final_logprobs(result.token, *logprobs_);
  if (*logprobs_ > 0) result.top = {{result.token, 0}};
  return result;
}

void ConstrainedSampler::limit_thinking(std::span<const Token> history) {
  const size_t thought = watch_.tokens_thought();
  if (reasoning_.budget && thought >= *reasoning_.budget) {
    if (!watch_.inside_character() || thought - *reasoning_.budget >= kLongestCharacter) force(budget_spent_);
  } else if (reasoning_.break_loops && !watch_.inside_call() && !watch_.inside_character() &&
             ends_in_loop(history.last(thought))) {
    spdlog::warn("The model's thinking went into a loop, and was closed after {} tokens.", thought);
    force(closing_);
  }
}

Token ConstrainedSampler::sample(const Logits& logits, std::span<const Token> history) {
  TokenMatcher* grammar = is_constrained() && !watch_.is_thinking() ? &*grammar_ : nullptr;
  const bool must_go_on = ignore_eos_ || (watch_.awaits_answer() && owes_answer());
  std::optional<Token> token;
  if (must_go_on) token = sampler_.sample(logits, history, rules_.usable_but_end, grammar);
  // A grammar that has reached its end leaves nothing else, whatever was asked.
  if (!token) token = sampler_.sample(logits, history, rules_.usable, grammar);
  if (!token)
    throw Error(Code::kInvalidInput,
                "No token can come next: logit_bias forbids, or the model lacks, all that {}. Forbid fewer.",
                grammar != nullptr ? "the grammar allows" : "there are");
  return *token;
}

bool ConstrainedSampler::owes_answer() const {
  return reasoning_.require_answer && !(reasoning_.with_tools && watch_.after_call());
}

// For a token sampled while thinking. Returns whether others have been forced in its place.
bool ConstrainedSampler::overrule(Token token) {
  const std::string_view text = rules_.text_of(token);
  const bool ends_too_soon = rules_.tokenizer.is_end(token) && (is_constrained() || owes_answer());
  // A call made here would escape the grammar.
  const bool calls_too_soon =
      is_constrained() && reasoning_.with_tools && text == "<tool_call>" && watch_.at_line_start();
  if (ends_too_soon || calls_too_soon) {
    force(closing_);
    return true;
  }

  // The grammar starts where the template's own answers do, after a blank line.
  const std::optional<size_t> closing_part = is_constrained() ? watch_.closing_part(text) : std::nullopt;
  if (!closing_part) return false;
  const bool runs_on = *closing_part < text.size();
  const std::string own = runs_on ? replace_invalid_utf8(text.substr(0, *closing_part)) : "";
  force(rules_.tokenizer.encode(own + std::string(kAfterThinking), AddedTokens::kParse));
  return runs_on;
}

void ConstrainedSampler::force(std::span<const Token> tokens) {
  forced_.assign(tokens.rbegin(), tokens.rend());
}

void ConstrainedSampler::follow_grammar(Token token) {
  if (triggers_.empty()) return grammar_->accept(token);
  untriggered_ += rules_.text_of(token);
  size_t start = std::string::npos, longest = 0;
  for (const std::string& trigger : triggers_) {
    start = std::min(start, untriggered_.find(trigger));
    longest = std::max(longest, trigger.size());
  }
  if (start == std::string::npos) {
    untriggered_.erase(0, untriggered_.size() - std::min(untriggered_.size(), longest));
    return;
  }
  triggers_.clear();
  if (!grammar_->accept(std::string_view(untriggered_).substr(start)))
    throw Error(
        Code::kInvalidInput,
        "The grammar does not match the text that triggered it. Start its root with the trigger's word.");
}

}  // namespace quoll
