#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/cpu.h"
#include "backend/cpu/feed_forward.h"

namespace quoll {

// Routed experts on the CPU's kernels, for a back end that computes the rest of their layer elsewhere.
class HostExperts {
 public:
  HostExperts(const CpuOptions& options, const ModelShape& plan)
      : cpu_(options), plan_(plan), in_(plan.max_rows, plan.hidden), sum_(plan.max_rows, plan.hidden) {
    cpu_.configure(plan);
  }

  // Loading, as in Backend.
  std::vector<MlpWeights> add_routed(std::span<const StoredMlp> experts) { return cpu_.add_routed(experts); }
  void finish_loading() {
    feed_forward_.emplace(cpu_, plan_);
    cpu_.reserve_scratch();
    cpu_.finish_loading();
  }

  // Replaces each of `rows` with the weighted sum of its experts. `choices` are as for FeedForward::assign().
  void run(std::span<const MlpWeights> routed, std::span<const Choice> choices, std::span<float> rows) {
    const size_t count = rows.size() / plan_.hidden;
    in_.copy_from(rows);
    cpu_.quantize(in_, count);
    for (size_t row = 0; row < count; ++row) std::fill_n(sum_.row(row), plan_.hidden, 0.0F);
    feed_forward_->assign(choices);
    feed_forward_->add_experts(routed, nullptr, in_, sum_);
    sum_.copy_to(rows);
  }

  CacheTraffic traffic() const { return cpu_.experts ? cpu_.experts->traffic() : CacheTraffic(); }

 private:
  Cpu cpu_;
  ModelShape plan_;
  Activations in_, sum_;
  std::optional<FeedForward> feed_forward_;
};

}  // namespace quoll
