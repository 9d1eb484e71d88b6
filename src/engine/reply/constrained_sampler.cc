#include "engine/reply/constrained_sampler.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <limits>

#include "base/error.h"

namespace quoll {
namespace {

constexpr std::string_view kAfterThinking = "\n\n";
constexpr const char* kMadeToAnswer =
    "The model would have ended its turn with thinking alone, and was made to answer.";
constexpr size_t kMaxCharacterTokens = 4;

constexpr size_t kMaxBlankTokens = 32;  // a model that may not end and will not answer has to stop somewhere

constexpr size_t kMaxLoopPeriod = 512;
constexpr size_t kMinLoopTokens = 512;  // so that a table of zeros is not one
constexpr size_t kMinLoopRepeats = 4;

// In text that is no loop, nearly every period is ruled out by its first comparison.
bool ends_in_loop(std::span<const Token> tokens) {
  for (size_t period = 1; period <= kMaxLoopPeriod; ++period) {
    const size_t length = std::max(kMinLoopTokens, kMinLoopRepeats * period);
    if (length > tokens.size()) return false;
    if (std::equal(tokens.rbegin(), tokens.rbegin() + (length - period), tokens.rbegin() + period))
      return true;
  }
  return false;
}

// Forbidden tools stay in the prompt, so that its cached prefix is kept, and would tempt the model.
Sampling sampling_of(const Request& request, const Tokenizer& tokenizer) {
  Sampling sampling = request.sampling;
  if (const std::optional<Token> opening = tokenizer.find(tags::kCall); opening && request.forbids_calls)
    sampling.logit_bias.push_back({*opening, -std::numeric_limits<float>::infinity()});
  return sampling;
}

}  // namespace

// An answer that has a grammar from its first token cannot open a thinking block.
ReplyFormat reply_format_of(const Request& request) {
  ReplyFormat format = request.chat.value_or(ReplyFormat());
  if (!format.strict_tools.empty()) format.strict_grammar = request.grammar;
  format.is_constrained = request.grammar && request.grammar_triggers.empty() && !format.strict_grammar;
  format.may_think = request.chat && !format.is_constrained;
  return format;
}

ConstrainedSampler::ConstrainedSampler(const Request& request, const ReplyRules& rules)
    : rules_(rules),
      reasoning_(request.reasoning),
      may_call_(request.chat && request.chat->tools),
      bare_tags_(request.chat && request.chat->bare_tags),
      ignore_eos_(request.ignore_eos),
      logprobs_(request.logprobs),
      post_sampling_probs_(request.post_sampling_probs),
      sampler_(sampling_of(request, rules.tokenizer), rules.tokenizer) {
  if (request.chat && !request.chat->strict_tools.empty()) {
    strict_start_.emplace(request.grammar, rules.trie());
  } else if (request.grammar) {
    grammar_.emplace(request.grammar, rules.trie());
    triggers_ = request.grammar_triggers;
  }
}

size_t ConstrainedSampler::exact_logits() const {
  const bool reports_all = logprobs_ && !post_sampling_probs_;
  return reports_all || !sampler_.needs_few_logits() ? kAllLogits : 0;
}

GeneratedToken ConstrainedSampler::choose(const Logits& logits, std::span<const Token> history,
                                          ReplyParser& parser) {
  const bool was_thinking = parser.is_thinking();
  if (forced_.empty() && was_thinking) limit_thinking(history, parser);

  GeneratedToken result;
  bool is_sampled = forced_.empty();
  if (is_sampled && strict_start_ && !strict_call_) notice_strict_call(parser);
  if (is_sampled) result.token = sample(logits, history, parser);
  if (is_sampled && was_thinking) is_sampled = !overrule(result.token, parser);
  if (!is_sampled) {
    result.token = forced_.back();
    forced_.pop_back();
  }

  if (was_thinking) thinking_.push(rules_.text_of(result.token));
  thought_ += was_thinking ? 1 : 0;
  blank_ += parser.awaits_answer() ? 1 : 0;
  if (is_sampled && !was_thinking && grammar_) follow_grammar(result.token);
  if (is_sampled && strict_call_) strict_call_->accept(result.token);
  if (strict_call_ && (!is_sampled || strict_call_->is_complete())) strict_call_.reset();

  if (!logprobs_) return result;
  if (!post_sampling_probs_) return with_logprobs(result.token, logits, *logprobs_);
  if (is_sampled) return sampler_.with_final_logprobs(result.token, *logprobs_);
  if (*logprobs_ > 0) result.top = {{result.token, 0}};
  return result;
}

// A call that has begun is finished.
void ConstrainedSampler::limit_thinking(std::span<const Token> history, ReplyParser& parser) {
  if (parser.is_calling() && !is_constrained()) return;
  if (reasoning_.budget && thought_ >= *reasoning_.budget) {
    if (!thinking_.has_pending() || thought_ - *reasoning_.budget >= kMaxCharacterTokens)
      close_thinking(
          parser, reasoning_.budget_message,
          fmt::format("The model's thinking was closed at its budget of {} tokens.", *reasoning_.budget));
  } else if (reasoning_.break_loops && !thinking_.has_pending() && ends_in_loop(history.last(thought_))) {
    close_thinking(
        parser, "",
        fmt::format("The model's thinking went into a loop, and was closed after {} tokens.", thought_));
    spdlog::warn("{}", warning_);
  }
}

void ConstrainedSampler::close_thinking(ReplyParser& parser, const std::string& message,
                                        std::string warning) {
  parser.expect_closing();
  warning_ = std::move(warning);
  force(rules_.tokenizer.encode(
      Prompt{{message, Author::kUser}, {std::string(tags::end_of_thinking(bare_tags_)), Author::kTemplate}}));
}

Token ConstrainedSampler::sample(const Logits& logits, std::span<const Token> history,
                                 const ReplyParser& parser) {
  TokenMatcher* grammar = is_constrained() && !parser.is_thinking() ? &*grammar_ : nullptr;
  if (strict_call_) grammar = &*strict_call_;
  const bool must_go_on =
      ignore_eos_ || (reasoning_.require_answer && parser.awaits_answer() && blank_ < kMaxBlankTokens);
  if (must_go_on && !ignore_eos_ && warning_.empty()) {
    logits.make_exact(1);
    if (rules_.tokenizer.is_end(static_cast<Token>(std::ranges::max_element(logits) - logits.begin())))
      warning_ = kMadeToAnswer;
  }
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

// For a token sampled while thinking. Returns whether others have been forced in its place.
bool ConstrainedSampler::overrule(Token token, ReplyParser& parser) {
  const std::string_view text = rules_.text_of(token);
  if (rules_.tokenizer.is_end(token) &&
      (is_constrained() || (reasoning_.require_answer && !parser.would_end_with_call()))) {
    close_thinking(parser, "", kMadeToAnswer);
    return true;
  }
  // A call made here would escape the grammar.
  if (is_constrained() && may_call_ && text == tags::kCall && parser.at_line_start()) {
    close_thinking(parser, "", "");
    return true;
  }

  // The grammar starts where the template's own answers do, after a blank line.
  const std::optional<size_t> closing_part =
      is_constrained() && !bare_tags_ ? parser.closing_part(text) : std::nullopt;
  if (!closing_part) return false;
  const bool runs_on = *closing_part < text.size();
  const std::string own = runs_on ? replace_invalid_utf8(text.substr(0, *closing_part)) : "";
  force(rules_.tokenizer.encode(own + std::string(kAfterThinking), AddedTokens::kParse));
  return runs_on;
}

void ConstrainedSampler::force(std::span<const Token> tokens) {
  forced_.assign(tokens.rbegin(), tokens.rend());
}

// A call whose first token has already left the grammar runs free, and the parser then refuses it.
void ConstrainedSampler::notice_strict_call(const ReplyParser& parser) {
  const std::optional<std::string> start = parser.strict_call();
  if (start && !strict_call_.emplace(*strict_start_).accept(*start)) strict_call_.reset();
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
