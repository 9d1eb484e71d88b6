#include "engine/speculation/depth_controller.h"

#include <algorithm>
#include <functional>

namespace quoll {
namespace {

// Of the time: what probes may lose, and what timing a step without drafts may.
constexpr double kProbeShare = 0.01, kPlainShare = 0.003;
constexpr double kMinBetweenPlain = 24;

// A drafter that has paid is not dropped for a short run of bad luck.
constexpr double kSavedShare = 0.25, kMaxSavings = 4;

// What a probe takes further rows to cost, as a share of their estimate.
constexpr double kOptimism = 0.5;

// The chance that each token is reached and right, best first, if the drafter adds `rounds` more.
std::vector<double> reaches_of(std::span<const Proposal> proposals, size_t rounds) {
  std::vector<double> reaches;
  for (const Proposal& proposal : proposals) {
    double reach = 1;
    for (const double chance : proposal.chances) reaches.push_back(reach *= chance);
    for (size_t i = 0; i < std::min(rounds, proposal.open); ++i)
      reaches.push_back(reach *= proposal.open_chance);
  }
  std::ranges::sort(reaches, std::greater());
  return reaches;
}

size_t most_open(std::span<const Proposal> proposals) {
  return std::ranges::max(proposals, {}, &Proposal::open).open;
}

// Shares `drafts` among the offers, each going where it is most likely to count.
std::vector<size_t> share_out(std::span<const Proposal> proposals, size_t drafts) {
  std::vector<size_t> counts(proposals.size());
  std::vector<double> reaches(proposals.size(), 1);
  const auto next_reach = [&](size_t i) {
    return counts[i] < proposals[i].chances.size() ? reaches[i] * proposals[i].chances[counts[i]] : -1;
  };
  for (; drafts > 0; --drafts) {
    size_t taker = 0;
    for (size_t i = 1; i < proposals.size(); ++i)
      if (next_reach(i) > next_reach(taker)) taker = i;
    reaches[taker] = next_reach(taker);
    ++counts[taker];
  }
  return counts;
}

}  // namespace

DepthController::DepthController(size_t most_drafts, bool adaptive)
    : most_drafts_(most_drafts), adaptive_(adaptive) {}

size_t DepthController::begin(size_t requests, size_t room, bool timed) {
  StepCosts* costs = &by_requests_.try_emplace(requests, requests, most_drafts_).first->second;
  if (costs != costs_ || !timed) costs->interrupt();
  costs_ = costs;
  requests_ = requests;
  const bool plain_is_due = since_plain_ > std::max(kMinBetweenPlain, (1 - 1 / last_rate_) / kPlainShare);
  room_ = adaptive_ && timed && (plain_is_due || !costs->is_calibrated()) ? 0 : std::min(room, most_drafts_);
  rounds_ = checked_ = 0;
  spent_ = 0;
  timed_ = timed;
  probing_ = timed && credit_ >= 0;
  payer_ = nullptr;
  return room_;
}

DepthController::Choice DepthController::best(std::span<const double> reaches, double spent,
                                              size_t discount_from) const {
  Choice choice;
  double tokens = 1, best_seeming = 0;
  for (size_t drafts = 0; drafts <= std::min(room_, reaches.size()); ++drafts) {
    if (drafts > 0) tokens += reaches[drafts - 1] / static_cast<double>(requests_);
    const double time = spent + costs_->of_step(drafts);
    const double excess =
        drafts > discount_from ? costs_->of_step(drafts) - costs_->of_step(discount_from) : 0;
    const double seeming = tokens / (time - (1 - kOptimism) * excess);
    if (seeming <= best_seeming) continue;
    best_seeming = seeming;
    choice = {drafts, time, tokens / time};
  }
  return choice;
}

double DepthController::best_rate_with_rounds(std::span<const Proposal> proposals) const {
  double rate = 0;
  for (size_t rounds = 0; rounds <= most_open(proposals); ++rounds) {
    const double spent = spent_ + static_cast<double>(rounds) * costs_->of_round();
    rate = std::max(rate, best(reaches_of(proposals, rounds), spent).rate);
  }
  return rate;
}

bool DepthController::prefers(const Proposal& one, const Proposal& other) const {
  return !adaptive_ || best_rate_with_rounds(std::vector(requests_, one)) >
                           best_rate_with_rounds(std::vector(requests_, other));
}

bool DepthController::wants_round(std::span<const Proposal> proposals) {
  if (most_open(proposals) == 0) return false;
  if (!adaptive_) return true;
  if (payer_ != nullptr) return false;
  if (best_rate_with_rounds(proposals) > best(reaches_of(proposals, 0), spent_).rate) return true;
  if (probing_) payer_ = &credit_;
  if (timed_ && rounds_ == 0 && savings_ > 0) payer_ = &savings_;
  return payer_ != nullptr;
}

void DepthController::after_round(double seconds, double preparing_seconds) {
  if (timed_) costs_->record_round(seconds);
  if (payer_ != nullptr) *payer_ -= costs_->of_seconds(seconds + preparing_seconds);
  spent_ += costs_->of_round();
  ++rounds_;
}

void DepthController::probe_again() { savings_ = std::max(savings_, costs_->of_round() / 2); }

void DepthController::charge(double seconds) { credit_ -= costs_->of_seconds(seconds); }

std::vector<size_t> DepthController::choose(std::span<const Proposal> proposals) {
  const std::vector<double> reaches = reaches_of(proposals, 0);
  Choice choice = best(reaches, spent_);
  if (!adaptive_) {
    choice.drafts = std::min(room_, reaches.size());
  } else if (probing_) {
    const Choice bolder = best(reaches, spent_, choice.drafts);
    credit_ -= bolder.time * (1 - bolder.rate / choice.rate);
    choice = bolder;
  }
  if (choice.rate > 1)
    savings_ = std::min(savings_ + kSavedShare * choice.time * (choice.rate - 1), kMaxSavings);
  last_rate_ = choice.rate;
  checked_ = choice.drafts;
  return share_out(proposals, checked_);
}

void DepthController::end(double seconds) {
  if (!timed_) return;
  costs_->record_step(checked_, seconds);
  const double time = spent_ + costs_->of_step(checked_);
  credit_ = std::min(credit_ + kProbeShare * time, 0.0);
  since_plain_ = checked_ == 0 ? 0 : since_plain_ + time;
}

void DepthController::interrupt() { costs_ = nullptr; }

}  // namespace quoll
