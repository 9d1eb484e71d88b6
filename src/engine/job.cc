#include "engine/job.h"

#include <algorithm>
#include <utility>

namespace quoll {

ReplyRules::ReplyRules(Tokenizer model_tokenizer, size_t vocabulary, size_t context_tokens)
    : tokenizer(std::move(model_tokenizer)), context(context_tokens) {
  for (Token token = 0; static_cast<size_t>(token) < vocabulary; ++token) {
    unused.push_back(tokenizer.kind(token) == TokenKind::kUnused);
    unused_or_end.push_back(unused.back() || tokenizer.is_end(token));
  }
}

Job::Job(Request request, std::shared_ptr<Channel> channel, const ReplyRules& rules)
    : rules_(rules),
      request_(std::move(request)),
      tokens_(std::move(request_.prompt)),
      channel_(std::move(channel)),
      sampler_(request_.sampling),
      stop_strings_(std::move(request_.stop)) {
  usage_.prompt_tokens = tokens_.size();
}

void Job::start(PromptCache& cache) {
  phase_start_ = Clock::now();
  if (request_.cache_prompt) sequence_ = cache.resume(tokens_);
  usage_.cached_tokens = computed_ = sequence_.length();
}

Segment Job::next_segment(size_t count) {
  rows_ = text_rows(std::span(tokens_).subspan(computed_, count), computed_);
  rows_.back().wants_logits = count == pending() && request_.max_tokens != size_t{0};
  return {.sequence = &sequence_, .rows = rows_};
}

void Job::advance(std::span<const float> logits) {
  computed_ += rows_.size();
  const bool in_prompt = usage_.generated_tokens == 0;
  if (in_prompt) usage_.computed_tokens = computed_ - usage_.cached_tokens;

  Update update;
  if (!logits.empty()) {
    update = choose_token(logits);
  } else if (pending() == 0) {
    update.stop = StopReason::kMaxTokens;
  }

  const Clock::time_point now = Clock::now();
  (in_prompt ? usage_.prompt_seconds : usage_.generation_seconds) =
      std::chrono::duration<double>(now - phase_start_).count();
  if (in_prompt && !logits.empty()) phase_start_ = now;

  over_ = update.stop.has_value();
  update.usage = usage_;
  channel_->send(std::move(update));
}

Update Job::choose_token(std::span<const float> logits) {
  const Token token = sampler_.sample(logits, request_.ignore_eos ? rules_.unused_or_end : rules_.unused);
  tokens_.push_back(token);
  ++usage_.generated_tokens;

  Update update;
  update.tokens.push_back(request_.logprobs ? with_logprobs(token, logits, *request_.logprobs)
                                            : GeneratedToken{.token = token});
  const Tokenizer& tokenizer = rules_.tokenizer;
  if (tokenizer.is_end(token)) {
    update.stop = StopReason::kEndToken;
  } else if (usage_.generated_tokens == request_.max_tokens) {
    update.stop = StopReason::kMaxTokens;
  } else if (tokens_.size() >= rules_.context) {
    update.stop = StopReason::kContextFull;
  }

  const bool shown = !tokenizer.is_end(token) && tokenizer.kind(token) != TokenKind::kControl;
  std::string text = shown ? decoder_.push(tokenizer.piece(token)) : std::string();
  if (update.stop) text += decoder_.finish();
  update.text = stop_strings_.push(text);
  if (stop_strings_.found()) {
    update.stop = StopReason::kStopString;
    update.stop_string = *stop_strings_.found();
  } else if (update.stop) {
    update.text += stop_strings_.finish();
  }
  return update;
}

void Job::start_again() {
  sequence_ = {};
  computed_ = 0;
  if (usage_.generated_tokens == 0) usage_.cached_tokens = 0;
  started_again_ = true;
}

void Job::fail(std::exception_ptr failure) {
  sequence_ = {};
  over_ = true;
  channel_->fail(std::move(failure));
}

void Job::retire(PromptCache& cache) {
  if (request_.cache_prompt) cache.keep(tokens_, std::exchange(sequence_, {}));
}

}  // namespace quoll
