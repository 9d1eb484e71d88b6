#include "engine/speculation/step_costs.h"

#include <algorithm>

namespace quoll {
namespace {

// Of a row, as a share of what a request costs: before any is timed, at least and at most.
constexpr double kDraftRow = 0.25, kCheapestRow = 0.02, kDearestRow = 1.5;

// One slow step, as when the system ran something else, must not move an estimate far.
constexpr double kMaxSurprise = 1.5;

// The weight of a new timing in a running mean, and in one that has had none for kStaleSteps.
constexpr double kWeight = 0.2, kStaleWeight = 0.5;
constexpr size_t kStaleSteps = 32;

void move_towards(double& estimate, double seen, double weight) {
  estimate += weight * (std::min(seen, estimate * kMaxSurprise) - estimate);
}

}  // namespace

StepCosts::StepCosts(size_t requests, size_t most_drafts)
    : requests_(static_cast<double>(requests)), timed_(most_drafts + 1), curve_(most_drafts + 1) {
  draw_curve();
}

void StepCosts::record_step(size_t drafts, double seconds) {
  if (seconds <= 0) return;
  Timed& timed = timed_[drafts];
  if (!is_calibrated()) {
    if (drafts > 0) return;
    timed = {timed.count == 0 ? seconds : std::min(timed.time, seconds), timed.count + 1, ++steps_};
    unsettled_ = 0;
    return;
  }
  if (unsettled_ > 0) {
    if (timed.count == 0) return;
    --unsettled_;
    pace_ = seconds / timed.time;
    return;
  }

  const size_t age = ++steps_ - timed.step;
  if (timed.count == 0) {
    const double dearest = 1 + kDearestRow * static_cast<double>(drafts) / requests_;
    timed.time = std::min(seconds / pace_, dearest * timed_[0].time);
  } else if (age > 1) {
    move_towards(timed.time, seconds / pace_, age > kStaleSteps || timed.count == 1 ? kStaleWeight : kWeight);
  }
  move_towards(pace_, seconds / timed.time, kWeight);
  ++timed.count;
  timed.step = steps_;
  draw_curve();
}

void StepCosts::record_round(double seconds) {
  if (!is_calibrated() || seconds <= 0) return;
  if (rounds_++ == 0)
    round_ = of_seconds(seconds);
  else
    move_towards(round_, of_seconds(seconds), std::max(kWeight, 1 / static_cast<double>(rounds_)));
}

// Straight lines between the sizes that have been timed, and on from the largest.
void StepCosts::draw_curve() {
  size_t known = 0;
  curve_[0] = 1;
  const auto extend = [&](size_t end, double slope) {
    for (; known < end; ++known) curve_[known + 1] = curve_[known] + slope;
  };
  for (size_t drafts = 1; drafts < timed_.size(); ++drafts) {
    if (timed_[drafts].count == 0) continue;
    const double cheapest = 1 + kCheapestRow * static_cast<double>(drafts) / requests_;
    const double cost = std::max(timed_[drafts].time / timed_[0].time, cheapest);
    extend(drafts, (cost - curve_[known]) / static_cast<double>(drafts - known));
  }
  extend(curve_.size() - 1,
         known == 0 ? kDraftRow / requests_ : (curve_[known] - 1) / static_cast<double>(known));
}

}  // namespace quoll
