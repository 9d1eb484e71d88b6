#include "engine/speculation/speculator.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <utility>

#include "base/units.h"
#include "sampling/candidates.h"

namespace quoll {
namespace {

// How much of their weight a request's acceptance rates keep from one step to the next.
constexpr double kMemory = 0.98;

// A drafter that pays makes up a backlog at once, unless that would stall the reply. Otherwise it catches up
// in slices, as probes.
constexpr size_t kLongestBacklog = 1024, kBacklogSlice = 64;

// Below this acceptance rate, an accepted draft is news: the text may have become easier.
constexpr double kDoubtful = 0.65;

// Among the ten best tokens, as llama-server's --spec-draft-p-min means it.
double probability_of(Token token, std::span<const float> logits) {
  Candidates best;
  select_best(logits, 10, nullptr, nullptr, best);
  double total = 0;
  for (const Candidate& candidate : best) total += std::exp(candidate.logprob - logits[token]);
  return 1 / total;
}

// Calls learn(index, right) for the draft tokens up to the first that differs from what the job then chose.
template <class Learn>
void compare(std::span<const Token> drafted, std::span<const Token> chosen, const Learn& learn) {
  for (size_t i = 0; i < std::min(drafted.size(), chosen.size()); ++i) {
    learn(i, drafted[i] == chosen[i]);
    if (drafted[i] != chosen[i]) return;
  }
}

}  // namespace

DraftRoom::DraftRoom(const SpeculationOptions& options, bool has_drafter, size_t parallel)
    : each(std::max(options.lookups.most, has_drafter ? options.drafts.most : 0)),
      total(std::max(each, has_drafter ? parallel * options.drafts.most : 0)) {}

Speculator::Speculator(const SpeculationOptions& options, std::unique_ptr<Drafter> drafter,
                       const ReplyRules& rules, size_t parallel, Clock clock)
    : options_(options),
      drafter_(std::move(drafter)),
      rules_(rules),
      clock_(std::move(clock)),
      controller_(DraftRoom(options, drafter_ != nullptr, parallel).total, options.adaptive) {}

double Speculator::steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Drafts are an aid, so a drafter that fails costs its jobs only time.
template <class Step>
void Speculator::attempt(std::span<const Job* const> jobs, Step step) {
  try {
    step();
  } catch (const std::exception& error) {
    spdlog::warn("A request goes on without its drafter, which failed: {}", error.what());
    for (const Job* job : jobs) requests_.at(job).may_draft = false;
  }
}

void Speculator::start(const Job& job, const CheckpointPositions& checkpoints) {
  Request request{rates_, Lookup(options_.least_match), drafter_ != nullptr};
  request.rates.fade(0);
  requests_.insert_or_assign(&job, std::move(request));
  if (drafter_) attempt(std::array{&job}, [&] { drafter_->start(job, checkpoints); });
}

void Speculator::stop(const Job& job) {
  if (drafter_ && requests_.contains(&job)) attempt(std::array{&job}, [&] { drafter_->stop(job); });
  requests_.erase(&job);
}

void Speculator::follow_prompt(const Job& job, size_t rows) {
  // With some more, for when the model's cache had more of the prompt than the drafter's.
  if (!job.is_over() && requests_.at(&job).may_draft)
    attempt(std::array{&job}, [&] { drafter_->catch_up(job, rows + kPageTokens); });
}

// The lookup's draft, or an empty one for the drafter to fill, whichever promises more.
Proposal Speculator::open_proposal(const Job& job, size_t room) {
  Request& request = requests_.at(&job);
  request.text.resize(request.length);
  request.length = job.tokens().size();
  request.text.insert(request.text.end(), job.tokens().begin() + std::ssize(request.text),
                      job.tokens().end());
  request.probabilities.clear();
  request.match = request.lookup.find(job.tokens(), std::min(room, options_.lookups.most));
  if (request.match.after.size() < options_.lookups.least) request.match = {};

  Proposal drafted{.open_chance = request.rates.of_any_draft()};
  if (request.may_draft && room >= options_.drafts.least) {
    attempt(std::array{&job}, [&] {
      drafted.open = std::min(room, options_.drafts.most);
      const size_t backlog = drafter_->backlog(job);
      if (backlog <= kBacklogSlice || (backlog <= kLongestBacklog && controller_.prefers(drafted, {})))
        return;
      drafted.open = 0;
      if (controller_.can_afford_probe()) {
        const double start = clock_();
        drafter_->catch_up(job, kBacklogSlice);
        controller_.charge(clock_() - start);
      }
    });
  }
  if (!request.may_draft) drafted.open = 0;
  Proposal found;
  for (size_t i = 0; i < request.match.after.size(); ++i)
    found.chances.push_back(request.rates.of_lookup(request.match.length + i));
  request.takes_lookup = !found.chances.empty() && (drafted.open == 0 || controller_.prefers(found, drafted));
  return request.takes_lookup ? found : drafted;
}

// The approximate LM head's estimates are taken as they are.
void Speculator::extend(Request& request, Proposal& proposal, std::span<const float> logits) const {
  std::optional<Token> token = request.sampler->sample(logits, request.text, rules_.usable);
  if (token && !options_.sample_drafts) token = request.sampler->likeliest();
  const double probability = token ? probability_of(*token, logits) : -1;
  if (probability < options_.least_probability) {
    proposal.open = 0;
    return;
  }
  request.text.push_back(*token);
  request.probabilities.push_back(probability);
  proposal.chances.push_back(request.rates.of_draft(probability));
  proposal.open = rules_.tokenizer.is_end(*token) ? 0 : proposal.open - 1;
}

void Speculator::draft_round() {
  std::vector<const Job*> jobs;
  std::vector<Draft> drafts;
  std::vector<Proposal*> proposals;
  for (size_t i = 0; i < jobs_.size(); ++i) {
    if (proposals_[i].open == 0) continue;
    jobs.push_back(jobs_[i]);
    drafts.push_back({jobs_[i], requests_.at(jobs_[i]).drafted()});
    proposals.push_back(&proposals_[i]);
  }
  attempt(jobs, [&] {
    const double start = clock_();
    for (const Draft& draft : drafts) {
      if (!draft.tokens.empty()) continue;
      drafter_->catch_up(*draft.job, kLongestBacklog);
      requests_.at(draft.job).sampler.emplace(draft.job->sampler());
    }
    const double ready = clock_();
    const std::span<const Logits> logits = drafter_->draft_logits(drafts);
    for (size_t i = 0; i < jobs.size(); ++i) extend(requests_.at(jobs[i]), *proposals[i], logits[i]);
    controller_.after_round(clock_() - ready, ready - start);
  });
  for (size_t i = 0; i < jobs.size(); ++i)
    if (!requests_.at(jobs[i]).may_draft) proposals[i]->open = 0;
}

std::vector<std::vector<Token>> Speculator::propose(std::span<Job* const> jobs, const Room& room) {
  jobs_.assign(jobs.begin(), jobs.end());
  if (jobs.empty()) {
    controller_.interrupt();
    return {};
  }
  const size_t rows = controller_.begin(jobs.size(), room.rows, !room.with_prompts);
  proposals_.clear();
  for (const Job* job : jobs) {
    const size_t length = job->tokens().size();
    const size_t in_pages = room.new_pages ? SIZE_MAX : round_up(length, kPageTokens) - length;
    proposals_.push_back(open_proposal(*job, std::min({rows, in_pages, job->tokens_left() - 1})));
  }

  const auto is_short = [&](const Proposal& proposal) {
    return proposal.open > 0 && !proposal.chances.empty() && proposal.chances.size() < options_.drafts.least;
  };
  while (std::ranges::any_of(proposals_, is_short) || controller_.wants_round(proposals_)) draft_round();
  for (size_t i = 0; i < jobs.size(); ++i)
    if (!requests_.at(jobs[i]).takes_lookup && proposals_[i].chances.size() < options_.drafts.least)
      proposals_[i] = {};

  const std::vector<size_t> counts = controller_.choose(proposals_);
  std::vector<std::vector<Token>> drafts;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Request& request = requests_.at(jobs[i]);
    const std::span<const Token> offered = request.takes_lookup ? request.match.after : request.drafted();
    drafts.emplace_back(offered.data(), offered.data() + counts[i]);
  }
  pass_start_ = clock_();
  return drafts;
}

void Speculator::learn() {
  if (jobs_.empty()) return;
  controller_.end(clock_() - pass_start_);
  for (const Job* job : std::exchange(jobs_, {})) {
    Request& request = requests_.at(job);
    const std::span<const Token> chosen = job->tokens().subspan(request.length);
    compare(request.drafted(), chosen, [&](size_t /*index*/, bool right) {
      if (right && request.rates.of_any_draft() < kDoubtful) controller_.probe_again();
    });
    for (AcceptanceRates* rates : {&request.rates, &rates_}) {
      rates->fade(kMemory);
      compare(request.match.after, chosen,
              [&](size_t i, bool right) { rates->learn_lookup(request.match.length + i, right); });
      compare(request.drafted(), chosen,
              [&](size_t i, bool right) { rates->learn_draft(request.probabilities[i], right); });
    }
  }
}

}  // namespace quoll
