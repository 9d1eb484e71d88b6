#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "engine/speculation/step_costs.h"

namespace quoll {

// One request's draft, as far as it has been made.
struct Proposal {
  std::vector<double> chances;  // that each token is right, if those before it are
  size_t open = 0;              // tokens that the drafter may still add
  double open_chance = 0;       // of each of those
};

// Decides how much to draft and to check in each step, for the most expected tokens in a second.
//
// Whatever it does not do it would never learn about, so now and then it probes: it drafts one token more
// than seems to pay, and takes checking to be cheaper than it seems. Probes may lose a fixed share of the
// time.
class DepthController {
 public:
  // `most_drafts` is for all the requests of a step. If not `adaptive`, it takes all that is offered.
  DepthController(size_t most_drafts, bool adaptive);

  // Starts a step with room for so many drafts, and returns how many it will consider. A step that also
  // computes prompts is not `timed`.
  size_t begin(size_t requests, size_t room, bool timed);

  // For requests that all had these two offers: whether the first is the better.
  bool prefers(const Proposal& one, const Proposal& other) const;

  // Whether the drafter should add a token to each open offer. If so, report its time.
  bool wants_round(std::span<const Proposal> proposals);
  void after_round(double seconds, double preparing_seconds);

  // For work that will pay only in later steps.
  bool can_afford_probe() const { return probing_; }
  void charge(double seconds);

  // Lets an idle drafter guess in the next step, whatever probes have cost.
  void probe_again();

  // How many tokens of each offer to check.
  std::vector<size_t> choose(std::span<const Proposal> proposals);

  // `seconds` run from choose() until the drafts are settled.
  void end(double seconds);

  // In place of a step.
  void interrupt();

 private:
  struct Choice {
    size_t drafts = 0;
    double time = 0;  // in steps without drafts
    double rate = 0;  // tokens for each request in such a step
  };

  Choice best(std::span<const double> reaches, double spent, size_t discount_from = SIZE_MAX) const;
  double best_rate_with_rounds(std::span<const Proposal> proposals) const;

  const size_t most_drafts_;
  const bool adaptive_;
  std::map<size_t, StepCosts> by_requests_;

  // In steps without drafts.
  double credit_ = 0;       // for any probe; it grows with time
  double savings_ = 0;      // for a drafter that would be idle; they grow with what drafts have gained
  double since_plain_ = 0;  // time since a step without drafts

  double last_rate_ = 1;

  // Of the current step.
  StepCosts* costs_ = nullptr;
  size_t requests_ = 0, room_ = 0, rounds_ = 0, checked_ = 0;
  double spent_ = 0;
  bool timed_ = false, probing_ = false;
  double* payer_ = nullptr;  // the account that pays for this step's probing round, once there is one
};

}  // namespace quoll
