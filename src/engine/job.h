#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <span>
#include <vector>

#include "engine/channel.h"
#include "engine/reply/constrained_sampler.h"
#include "engine/reply/indent_limit.h"
#include "engine/reply/reply_rules.h"
#include "engine/request.h"
#include "engine/vision/prompt_images.h"
#include "model/model.h"
#include "text/utf8.h"

namespace quoll {

// One request inside the engine: its tokens, how many are computed, and what becomes of its logits.
class Job {
 public:
  Job(Request request, std::shared_ptr<Channel> channel, const ReplyRules& rules);

  // Leaves the queue. The prompt's time runs from the first call.
  void start();

  // Goes on from `sequence`, which has computed some of the tokens and not the last.
  void resume(Sequence sequence, const CacheMiss& miss = {});

  std::span<const Token> tokens() const { return tokens_; }

  // The tokens as the prompt cache knows them, which tells images apart.
  std::span<const Token> keys() const { return images_.empty() ? tokens_ : keys_; }

  bool replies() const { return !pooler_; }  // or else it gives an embedding
  size_t computed() const { return computed_; }
  Sequence& sequence() { return sequence_; }
  const Sequence& sequence() const { return sequence_; }
  const Usage& usage() const { return usage_; }
  bool uses_cache() const { return request_.cache_prompt && !request_.scores_prompt; }
  bool caches_on_disk() const { return request_.cache_disk; }
  const std::string& cache_scope() const { return request_.cache_scope; }
  const Sampler& sampler() const { return sampler_.sampler(); }
  std::optional<size_t> max_tokens() const { return request_.max_tokens; }

  // Tokens still to be computed before the next one can be chosen.
  size_t pending() const { return tokens_.size() - computed_; }
  bool is_decoding() const { return usage_.generated_tokens > 0 && pending() == 1; }
  bool is_scoring() const { return request_.scores_prompt && scored_ < usage_.prompt_tokens; }
  bool is_over() const { return over_ || channel_->cancelled(); }

  // The most that the reply may still grow by.
  size_t tokens_left() const;

  // An image among the next `rows` pending tokens that the job lacks the embeddings of; or null.
  std::shared_ptr<const PreparedImage> missing_image(size_t rows) const {
    return images_.missing(computed_, computed_ + rows);
  }
  void take_image(Embeddings embeddings, size_t rows) {  // for missing_image(rows)
    images_.supply(computed_, computed_ + rows, std::move(embeddings));
  }
  void release_images() { images_.release_before(tokens_.size()); }

  // Rows for `tokens` in the places from `first` on. None of them asks for a result.
  std::vector<Row> rows_at(std::span<const Token> tokens, size_t first) const;

  // The next `count` pending tokens, valid until the next call.
  Segment next_segment(size_t count);

  // For a job that is decoding: its last token, and then the drafts as unverified tokens.
  Segment segment_with(std::span<const Token> drafts);

  // Records that the segment was computed, and makes updates for the reader. There are `logits` for each row
  // that asked. A draft counts as computed if it is the very token that the job chooses there and the reply
  // goes on, so a reply is the same with any drafts and with none.
  void advance(std::span<const Logits> logits, std::span<const std::span<const float>> hidden = {});
  void send_updates();

  void fail(std::exception_ptr failure);
  bool has_failed() const { return failed_; }

 private:
  using Clock = std::chrono::steady_clock;

  void report(Update update, bool in_prompt);
  std::vector<GeneratedToken> score(std::span<const Logits> logits);
  Update choose_token(const Logits& logits);
  void parse(std::string text, size_t token_bytes, Update& update);
  bool is_out_of_time() const;

  const ReplyRules& rules_;
  Request request_;            // without its prompt and stop strings
  std::vector<Token> tokens_;  // the prompt, then the reply
  std::shared_ptr<Channel> channel_;
  PromptImages images_;
  std::vector<Token> keys_;  // if there are images
  std::optional<Pooler> pooler_;

  Sequence sequence_;
  size_t computed_ = 0;
  size_t scored_ = 1;  // tokens of the prompt; nothing predicts the first
  std::vector<Row> rows_;

  ConstrainedSampler sampler_;
  Utf8Decoder decoder_;
  IndentLimit indent_limit_{request_.min_indent};
  ReplyParser parser_;
  bool in_call_ = false;  // the reader has been sent half of one

  std::vector<Update> unsent_;
  Usage usage_;
  Clock::time_point phase_start_;  // of the prompt, then of the reply
  bool over_ = false;
  bool failed_ = false;
};

}  // namespace quoll
