#include "engine/job.h"

#include <algorithm>
#include <utility>

namespace quoll {

Job::Job(Request request, std::shared_ptr<Channel> channel, const ReplyRules& rules)
    : rules_(rules),
      request_(std::move(request)),
      tokens_(std::move(request_.prompt)),
      channel_(std::move(channel)),
      images_(std::move(request_.images)),
      sampler_(request_, rules),
      parser_(reply_format_of(request_), std::move(request_.stop)) {
  usage_.prompt_tokens = tokens_.size();
  channel_->set_usage(usage_);
  if (!images_.empty()) keys_ = images_.cache_keys(tokens_);
  if (request_.pooling) pooler_.emplace(*request_.pooling, tokens_.size());
}

void Job::start() {
  if (phase_start_ == Clock::time_point()) phase_start_ = Clock::now();
}

void Job::resume(Sequence sequence, const CacheMiss& miss) {
  sequence_ = std::move(sequence);
  computed_ = sequence_.length();
  if (usage_.generated_tokens > 0) return;
  usage_.cached_tokens = usage_.computed_tokens == 0 ? computed_ : std::min(usage_.cached_tokens, computed_);
  if (usage_.computed_tokens == 0) usage_.cache_miss = miss;
  channel_->set_usage(usage_);
}

std::vector<Row> Job::rows_at(std::span<const Token> tokens, size_t first) const {
  std::vector<Row> rows = text_rows(tokens, first);
  images_.apply(rows, first);
  return rows;
}

Segment Job::next_segment(size_t count) {
  rows_ = rows_at(std::span(tokens_).subspan(computed_, count), computed_);
  for (size_t i = 0; pooler_ && i < count; ++i) rows_[i].wants_hidden = pooler_->wants(computed_ + i);
  rows_.back().wants_logits = count == pending() && request_.max_tokens != size_t{0};
  rows_.back().exact_logits = sampler_.exact_logits();
  for (size_t i = 0; is_scoring() && i < count; ++i) {
    rows_[i].wants_logits = computed_ + i + 1 >= scored_;  // a job that starts again has reported the others
    rows_[i].exact_logits = kAllLogits;
  }
  return {.sequence = &sequence_, .rows = rows_};
}

size_t Job::tokens_left() const {
  return std::min(request_.max_tokens.value_or(SIZE_MAX) - usage_.generated_tokens,
                  rules_.context - tokens_.size());
}

Segment Job::segment_with(std::span<const Token> drafts) {
  std::vector<Token> tokens = {tokens_.back()};
  tokens.insert(tokens.end(), drafts.begin(), drafts.end());
  rows_ = rows_at(tokens, computed_);
  for (Row& row : rows_) {
    row.wants_logits = true;
    row.exact_logits = sampler_.exact_logits();
  }
  return {.sequence = &sequence_, .rows = rows_, .unverified = drafts.size()};
}

void Job::advance(std::span<const Logits> logits, std::span<const std::span<const float>> hidden) {
  std::vector<GeneratedToken> scores;
  if (is_scoring()) scores = score(std::exchange(logits, {}));
  const std::span<const Row> drafts = std::span(rows_).last(logits.empty() ? 0 : logits.size() - 1);
  computed_ += rows_.size() - drafts.size();
  usage_.drafted_tokens += drafts.size();
  images_.release_before(computed_);
  for (const std::span<const float> row : hidden) pooler_->add(row);
  const bool in_prompt = usage_.generated_tokens == 0;
  if (in_prompt) usage_.computed_tokens = computed_ - usage_.cached_tokens;
  if (logits.empty())
    return report({.tokens = std::move(scores),
                   .stop = pending() == 0 ? std::optional(StopReason::kMaxTokens) : std::nullopt},
                  in_prompt);

  for (size_t i = 0;; ++i, ++computed_) {
    Update update = choose_token(logits[i]);
    const bool accepted = i < drafts.size() && drafts[i].token == tokens_.back();
    usage_.accepted_tokens += accepted ? 1 : 0;
    report(std::move(update), in_prompt);
    if (!accepted || over_) return;
  }
}

void Job::report(Update update, bool in_prompt) {
  const Clock::time_point now = Clock::now();
  (in_prompt ? usage_.prompt_seconds : usage_.generation_seconds) =
      std::chrono::duration<double>(now - phase_start_).count();
  if (in_prompt && usage_.generated_tokens > 0) phase_start_ = now;
  if (!in_prompt) usage_.decoded_tokens = usage_.generated_tokens - 1;

  over_ = update.stop.has_value();
  if (update.stop == StopReason::kMaxTokens || update.stop == StopReason::kContextFull || in_call_)
    update.finish = FinishReason::kLimit;  // half a call must not pass for a whole reply
  else if (!parser_.calls().empty())
    update.finish = FinishReason::kCalled;
  else if (update.stop == StopReason::kStopString)
    update.finish = FinishReason::kStopString;
  update.usage = usage_;
  if (pooler_) update.embedding = pooler_->take();
  unsent_.push_back(std::move(update));
}

void Job::send_updates() {
  for (Update& update : std::exchange(unsent_, {})) channel_->send(std::move(update));
}

bool Job::is_out_of_time() const {
  return request_.max_seconds > 0 && usage_.generated_tokens > 1 &&
         std::chrono::duration<double>(Clock::now() - phase_start_).count() > request_.max_seconds;
}

std::vector<GeneratedToken> Job::score(std::span<const Logits> logits) {
  std::vector<GeneratedToken> scores;
  for (const Logits& row : logits) {
    require_finite(row);
    scores.push_back(with_logprobs(tokens_[scored_++], row, request_.logprobs.value_or(0)));
  }
  return scores;
}

Update Job::choose_token(const Logits& logits) {
  Update update;
  update.tokens.push_back(sampler_.choose(logits, tokens_, parser_));
  const Token token = update.tokens.back().token;
  tokens_.push_back(token);
  if (!images_.empty()) keys_.push_back(token);
  ++usage_.generated_tokens;

  std::string_view piece = rules_.text_of(token);
  const std::optional<size_t> outdent = indent_limit_.find_breach(piece);
  piece = piece.substr(0, outdent.value_or(piece.size()));
  if (rules_.tokenizer.is_end(token)) {
    update.stop = StopReason::kEndToken;
  } else if (usage_.generated_tokens == request_.max_tokens || outdent ||
             (piece.find('\n') != std::string_view::npos && is_out_of_time())) {
    update.stop = StopReason::kMaxTokens;
  } else if (tokens_.size() >= rules_.context) {
    update.stop = StopReason::kContextFull;
  }

  std::string text = decoder_.push(piece);
  if (update.stop) text += decoder_.finish();
  parse(std::move(text), rules_.tokenizer.kind(token) == TokenKind::kUserDefined ? piece.size() : 0, update);
  return update;
}

void Job::parse(std::string text, size_t token_bytes, Update& update) {
  std::vector<ReplyEvent> events = parser_.push(text, token_bytes);
  if (update.stop)
    std::ranges::move(parser_.finish(update.stop != StopReason::kEndToken), back_inserter(events));
  if (parser_.stop_string()) {
    update.stop = StopReason::kStopString;
    update.stop_string = *parser_.stop_string();
  }
  if (!request_.chat) {
    update.text = message_of(events).content;
    return;
  }
  for (const ReplyEvent& event : events) {
    if (event.kind == ReplyEvent::Kind::kReasoning) usage_.reasoning_tokens = usage_.generated_tokens;
    if (event.kind == ReplyEvent::Kind::kCallStart) in_call_ = true;
    if (event.kind == ReplyEvent::Kind::kCallEnd) in_call_ = false;
  }
  update.text = std::move(text);
  update.events = std::move(events);
  if (!update.stop) return;
  update.warnings = parser_.warnings();
  if (!sampler_.warning().empty()) update.warnings.push_back(sampler_.warning());
}

void Job::fail(std::exception_ptr failure) {
  sequence_ = {};
  over_ = failed_ = true;
  channel_->fail(std::move(failure));
}

}  // namespace quoll
