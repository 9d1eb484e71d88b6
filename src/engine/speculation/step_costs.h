#pragma once

#include <cstddef>
#include <vector>

namespace quoll {

// What drafts cost when a given number of requests decode together, in units of a step without drafts.
//
// A step's time drifts with the context and with the machine's other load. So a change between two steps of
// the same size is put down to drift, and only one between different sizes to the sizes.
class StepCosts {
 public:
  StepCosts(size_t requests, size_t most_drafts);

  // Until this holds, it needs steps without drafts, and its costs are draft tokens.
  bool is_calibrated() const { return timed_[0].count >= kCalibrationSteps; }

  double of_step(size_t drafts) const { return curve_[drafts]; }  // with so many, over all its requests
  double of_round() const { return round_; }                      // of the drafter: a token for each request
  double of_seconds(double seconds) const { return is_calibrated() ? seconds / (pace_ * timed_[0].time) : 0; }

  void record_step(size_t drafts, double seconds);
  void record_round(double seconds);

  // Other work comes between two steps, and the next ones may have other contexts.
  void interrupt() { unsettled_ = kSettlingSteps; }

 private:
  static constexpr size_t kCalibrationSteps = 2;
  static constexpr size_t kSettlingSteps = 2;

  struct Timed {
    double time = 0;  // in seconds once multiplied by pace_
    size_t count = 0;
    size_t step = 0;  // when it was last timed
  };

  void draw_curve();

  double requests_;
  std::vector<Timed> timed_;
  std::vector<double> curve_;
  double pace_ = 1;
  double round_ = 0.1;
  size_t rounds_ = 0;
  size_t steps_ = 0;
  size_t unsettled_ = 0;
};

}  // namespace quoll
