#include "engine/speculation/model_drafter.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/cache/disk_cache.h"
#include "engine/job.h"

namespace quoll {
namespace {

// Up to so many tokens that the model lacks go into the pass of its first guess, and are no backlog.
constexpr size_t kRowsOfFirstGuess = 16;

constexpr size_t kPromptRows = 256;

}  // namespace

ModelOptions ModelDrafter::model_options(ModelOptions options, size_t parallel) {
  options.max_rows = std::max(kPromptRows, parallel * kRowsOfFirstGuess);
  options.max_output_rows = parallel;
  return options;
}

ModelDrafter::ModelDrafter(std::unique_ptr<Model> model, const CacheLimits& limits,
                           std::unique_ptr<DiskCache> disk)
    : model_(std::move(model)), cache_(*model_, limits, std::move(disk)) {}

void ModelDrafter::start(const Job& job, const Landmarks& landmarks) {
  Follower& follower = followers_[&job] = {{started_++, job.tokens().size()}, landmarks};
  if (!job.uses_cache()) return;
  cache_.refresh();
  follower.reading = cache_.fetch(job.tokens());
  if (!follower.reading.valid()) resume(job, follower);
}

void ModelDrafter::resume(const Job& job, Follower& follower) {
  if (follower.reading.valid())
    if (const std::optional<Sequence> read = follower.reading.get())
      cache_.keep(job.tokens(), *read, Worth::kLatest, follower.origin);
  follower.sequence = cache_.resume(job.tokens(), follower.landmarks);
}

void ModelDrafter::keep(const Job& job, const Follower& follower, Worth worth) {
  if (job.uses_cache()) cache_.keep(job.tokens(), follower.sequence, worth, follower.origin);
}

void ModelDrafter::stop(const Job& job) {
  auto node = followers_.extract(&job);
  if (node.empty()) return;
  drop_wrong_guesses(job, node.mapped());
  keep(job, node.mapped(), Worth::kLatest);
}

// Leaves a sequence that has computed a start of the job's tokens, and not the last of them.
void ModelDrafter::drop_wrong_guesses(const Job& job, Follower& follower) {
  const size_t sure = follower.sequence.length() - follower.guessed.size();
  const size_t right = sure + common_length(follower.guessed, job.tokens().subspan(sure));
  if (!follower.sequence.rewind(std::min(right, job.tokens().size() - 1)))
    follower.sequence = follower.before_guesses;
  if (follower.sequence.length() == job.tokens().size())
    follower.sequence = {};  // a step that chose no token
  follower.guessed.clear();
  follower.before_guesses = {};
}

size_t ModelDrafter::backlog(const Job& job) {
  Follower& follower = followers_.at(&job);
  if (follower.reading.valid()) {
    if (follower.reading.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return SIZE_MAX;
    resume(job, follower);
  }
  drop_wrong_guesses(job, follower);
  const size_t length = follower.sequence.length();
  const bool at_hand = job.tokens().size() - length <= kRowsOfFirstGuess &&
                       follower.landmarks.upper_bound(length) == follower.landmarks.end();
  return at_hand ? 0 : job.tokens().size() - 1 - length;
}

void ModelDrafter::catch_up(const Job& job, size_t most) {
  const size_t missing = backlog(job);
  if (missing == SIZE_MAX) return;
  Follower& follower = followers_.at(&job);
  const size_t end = follower.sequence.length() + std::min(missing, most);
  for (size_t at = follower.sequence.length(); at < end; at = follower.sequence.length()) {
    const auto landmark = follower.landmarks.upper_bound(at);
    const size_t next = landmark == follower.landmarks.end() ? SIZE_MAX : landmark->first;
    const size_t stop = std::min({end, next, at + model_->options().max_rows});
    follower.rows = text_rows(job.tokens().subspan(at, stop - at), at);
    forward(std::array{&follower});
    if (stop == next) keep(job, follower, landmark->second);
  }
}

std::span<const Logits> ModelDrafter::guess(std::span<const Draft> drafts) {
  std::vector<Follower*> followers;
  for (const auto& [job, tokens] : drafts) {
    Follower& follower = *followers.emplace_back(&followers_.at(job));
    if (tokens.empty()) drop_wrong_guesses(*job, follower);
    if (tokens.size() == 1 && follower.sequence.recurrent() != nullptr)
      follower.before_guesses = follower.sequence;
    const size_t at = follower.sequence.length();
    follower.rows = text_rows(tokens.empty() ? job->tokens().subspan(at) : tokens.last(1), at);
    follower.rows.back().wants_logits = true;
    follower.rows.back().exact_logits = 0;
    follower.guessed.assign(tokens.begin(), tokens.end());
  }
  return forward(followers).logits;
}

const Outputs& ModelDrafter::forward(std::span<Follower* const> followers) {
  std::vector<Segment> batch;
  for (Follower* follower : followers) batch.push_back({&follower->sequence, follower->rows});
  try {
    return model_->forward(batch);
  } catch (...) {
    for (Follower* follower : followers) *follower = {};  // their sequences are in no known state
    throw;
  }
}

}  // namespace quoll
