#include "backend/cpu/feed_forward.h"

#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace quoll {
namespace {

constexpr size_t kMaxTaskTiles = 32;

}  // namespace

FeedForward::FeedForward(Cpu& cpu, const Plan& plan)
    : cpu_(cpu),
      shape_(plan.feed_forward),
      shared_gate_col_(round_up(shape_.experts, kTileRows)),
      scores_(plan.max_rows, shared_gate_col_ + kTileRows),
      common_inner_(plan.max_rows, shape_.width),
      routed_inner_(plan.max_rows * shape_.experts_used, shape_.expert_width),
      ups_(cpu.pool.size() * kMaxOperands, kMaxTaskTiles * kTileRows) {}

// The softmax over all experts, renormalised over the best few, is the softmax over those few.
void FeedForward::choose(size_t row) {
  float* scores = scores_.row(row);
  const std::span chosen(&choices_[row * shape_.experts_used], shape_.experts_used);
  for (Choice& choice : chosen) {
    float* best = std::max_element(scores, scores + shape_.experts);
    choice = {static_cast<size_t>(best - scores), *best};
    *best = -std::numeric_limits<float>::infinity();
  }
  const float top = chosen[0].weight;
  float total = 0;
  for (Choice& choice : chosen) total += choice.weight = std::exp(choice.weight - top);
  for (Choice& choice : chosen) choice.weight /= total;
  common_uses_[row] = {row, 1 / (1 + std::exp(-scores[shared_gate_col_]))};
}

void FeedForward::sort_by_expert() {
  starts_.assign(shape_.experts + 1, 0);
  for (const Choice& choice : choices_) ++starts_[choice.expert];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  routed_uses_.resize(choices_.size());
  for (size_t i = choices_.size(); i-- > 0;)
    routed_uses_[--starts_[choices_[i].expert]] = {i / shape_.experts_used, choices_[i].weight};
}

void FeedForward::route(const RouterWeights& weights, size_t rows, const Activations& in) {
  cpu_.project(in, rows, {{weights.experts}, {weights.shared_gate, shared_gate_col_}}, scores_);
  choices_.resize(rows * shape_.experts_used);
  common_uses_.resize(rows);
  cpu_.for_each_row(rows, [&](size_t row) { choose(row); });
  sort_by_expert();
}

void FeedForward::add_groups(const MlpWeights& weights, std::span<const Use> uses, const Activations& inner,
                             size_t first_inner) {
  for (size_t first = 0; first < uses.size(); first += kMaxOperands)
    groups_.push_back({&weights, uses.subspan(first, std::min(kMaxOperands, uses.size() - first)), &inner,
                       first_inner + first});
}

// inner = silu(gate x) * up x, for some of its columns.
void FeedForward::widen(const Task& task, size_t thread, const Activations& in) const {
  const Group& group = *task.group;
  const size_t count = group.uses.size();
  const size_t first_col = task.tiles.first * kTileRows;
  const size_t cols = task.tiles.count * kTileRows;
  const auto gate_of = [&](size_t i) { return group.inner->row(group.first_inner + i) + first_col; };
  const auto up_of = [&](size_t i) { return ups_.row(thread * kMaxOperands + i); };
  const auto multiply = [&](MatrixId matrix, const auto& out_of) {
    std::array<Operand, kMaxOperands> operands;
    for (size_t i = 0; i < count; ++i) operands[i] = in.operand(group.uses[i].row, out_of(i));
    cpu_.kernels.multiply(cpu_.weights[matrix], task.tiles.first, task.tiles.count, {operands.data(), count},
                          Sink::kStore);
  };
  multiply(group.weights->gate, gate_of);
  multiply(group.weights->up, up_of);
  for (size_t i = 0; i < count; ++i) {
    cpu_.kernels.multiply_by_silu(up_of(i), gate_of(i), cols, gate_of(i));
    group.inner->quantize(cpu_.kernels, group.first_inner + i, first_col, cols);
  }
}

// sum += weight * down inner, for some of its columns.
void FeedForward::narrow(const Group& group, Range tiles, const Activations& sum) const {
  std::array<Operand, kMaxOperands> operands;
  for (size_t i = 0; i < group.uses.size(); ++i)
    operands[i] = group.inner->operand(
        group.first_inner + i, sum.row(group.uses[i].row) + tiles.first * kTileRows, group.uses[i].weight);
  cpu_.kernels.multiply(cpu_.weights[group.weights->down], tiles.first, tiles.count,
                        {operands.data(), group.uses.size()}, Sink::kAdd);
}

void FeedForward::run_groups(const Activations& in, const Activations& sum) {
  size_t all_tiles = 0;
  for (const Group& group : groups_) all_tiles += cpu_.weights[group.weights->gate].tiles();
  // Two tiles make one group of 8-bit activations.
  const size_t step =
      std::min(kMaxTaskTiles, round_up(cpu_.tiles_per_task(all_tiles / 2, common_uses_.size()), 2));
  tasks_.clear();
  for (const Group& group : groups_) {
    const size_t tiles = cpu_.weights[group.weights->gate].tiles();
    for (size_t tile = 0; tile < tiles; tile += step)
      tasks_.push_back({&group, {tile, std::min(step, tiles - tile)}});
  }
  cpu_.pool.run(tasks_.size(), [&](size_t task, size_t thread) { widen(tasks_[task], thread, in); });

  // A task owns its columns of the sum for all networks, which fixes the order of the additions.
  const size_t tiles = sum.cols() / kTileRows;
  const size_t parts = std::min(tiles, 4 * cpu_.pool.size());
  cpu_.pool.run(parts, [&](size_t part, size_t /*thread*/) {
    for (const Group& group : groups_) narrow(group, share(tiles, parts, part), sum);
  });
  groups_.clear();
}

void FeedForward::add_dense(const MlpWeights& weights, size_t rows, const Activations& in,
                            const Activations& sum) {
  common_uses_.resize(rows);
  for (size_t row = 0; row < rows; ++row) common_uses_[row] = {row, 1};
  add_groups(weights, common_uses_, common_inner_, 0);
  run_groups(in, sum);
}

void FeedForward::add_experts(std::span<const MlpWeights> routed, const MlpWeights& shared,
                              const Activations& in, const Activations& sum) {
  for (size_t expert = 0; expert < routed.size(); ++expert)
    add_groups(routed[expert],
               std::span(routed_uses_).subspan(starts_[expert], starts_[expert + 1] - starts_[expert]),
               routed_inner_, starts_[expert]);
  add_groups(shared, common_uses_, common_inner_, 0);
  run_groups(in, sum);
}

}  // namespace quoll
