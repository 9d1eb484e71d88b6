#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/cpu.h"

namespace quoll {

// The dense network, and the router with its experts. Each network is run once, on all the rows that
// chose it, and a row's results are added in the order of the experts, the shared one last.
class FeedForward {
 public:
  FeedForward(Cpu& cpu, const Plan& plan);

  void add_dense(const MlpWeights& weights, size_t rows, const Activations& in, const Activations& sum);
  void route(const RouterWeights& weights, size_t rows, const Activations& in);
  void add_experts(std::span<const MlpWeights> routed, const MlpWeights& shared, const Activations& in,
                   const Activations& sum);

 private:
  struct Choice {
    size_t expert;
    float weight;
  };

  // A row's pass through one network.
  struct Use {
    size_t row;
    float weight;
  };

  // At most kMaxOperands uses of one network, and the rows that hold their inner activations.
  struct Group {
    const MlpWeights* weights;
    std::span<const Use> uses;
    const Activations* inner;
    size_t first_inner;
  };

  struct Task {
    const Group* group;
    Range tiles;
  };

  void choose(size_t row);
  void sort_by_expert();
  void add_groups(const MlpWeights& weights, std::span<const Use> uses, const Activations& inner,
                  size_t first_inner);
  void widen(const Task& task, size_t thread, const Activations& in) const;
  void narrow(const Group& group, Range tiles, const Activations& sum) const;
  void run_groups(const Activations& in, const Activations& sum);

  Cpu& cpu_;
  FeedForwardShape shape_;
  size_t shared_gate_col_;
  Activations scores_;
  Activations common_inner_, routed_inner_;
  Activations ups_;              // one task's worth for each thread
  std::vector<Choice> choices_;  // [row][experts_used]
  std::vector<Use> common_uses_, routed_uses_;
  std::vector<size_t> starts_;  // of each expert's uses, and their end
  std::vector<Group> groups_;
  std::vector<Task> tasks_;
};

}  // namespace quoll
