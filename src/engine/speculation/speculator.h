#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/job.h"
#include "engine/speculation/acceptance_rate.h"
#include "engine/speculation/depth_controller.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/lookup.h"
#include "engine/speculation/options.h"

namespace quoll {

// The most drafts that a step holds for one request, and for all.
struct DraftRoom {
  DraftRoom(const SpeculationOptions& options, bool has_drafter, size_t parallel);

  size_t each, total;
};

// Proposes the tokens that a pass checks beside each decoding job's own, by lookup or with a drafter, and
// learns from what the jobs then choose. Job::advance() does the checking. For the model's thread only.
class Speculator {
 public:
  using Clock = std::function<double()>;  // in seconds

  // `drafter` may be null.
  Speculator(const SpeculationOptions& options, std::unique_ptr<Drafter> drafter, const ReplyRules& rules,
             size_t parallel, Clock clock = steady_seconds);

  // As PromptCache::refresh(), and on the same thread.
  void refresh() const {
    if (drafter_) drafter_->refresh();
  }

  // A job's time in progress lies between these two.
  void start(const Job& job, const CheckpointPositions& checkpoints);
  void stop(const Job& job);

  struct Room {
    size_t rows = 0;
    bool new_pages = false;  // whether each job may take one more
    bool with_prompts = false;
  };

  // Before a pass: the drafts for each of its decoding jobs, of which there may be none.
  std::vector<std::vector<Token>> propose(std::span<Job* const> jobs, const Room& room);

  // Once the jobs of that pass have advanced and their rows are settled.
  void learn();

  // After that, for each job of which the pass computed `rows` tokens of the prompt.
  void follow_prompt(const Job& job, size_t rows);

 private:
  struct Request {
    AcceptanceRates rates;
    Lookup lookup;
    bool may_draft = false;

    // Of the current step.
    size_t length = 0;        // of the job's tokens before it
    std::vector<Token> text;  // the job's tokens, then the drafter's
    std::vector<double> probabilities;
    std::optional<Sampler> sampler;  // a copy of the job's, so that drafts see its penalties
    Lookup::Match match;
    bool takes_lookup = false;

    std::span<const Token> drafted() const { return std::span(text).subspan(length); }
  };

  static double steady_seconds();

  template <class Step>
  void attempt(std::span<const Job* const> jobs, Step step);
  Proposal open_proposal(const Job& job, size_t room);
  void draft_round();
  void extend(Request& request, Proposal& proposal, std::span<const float> logits) const;

  const SpeculationOptions options_;
  const std::unique_ptr<Drafter> drafter_;
  const ReplyRules& rules_;
  const Clock clock_;
  DepthController controller_;
  AcceptanceRates rates_;  // over all requests, for new ones to start from
  std::unordered_map<const Job*, Request> requests_;

  std::vector<Job*> jobs_;  // of the current step, and their proposals
  std::vector<Proposal> proposals_;
  double pass_start_ = 0;
};

}  // namespace quoll
