#include "backend/cpu/feed_forward.h"

#include <array>
#include <cmath>
#include <numeric>

namespace quoll {
namespace {

constexpr size_t kMaxTaskTiles = 32;

}  // namespace

FeedForward::FeedForward(Cpu& cpu, const ModelShape& model)
    : cpu_(cpu),
      shape_(model.feed_forward),
      shared_gate_col_(round_up(shape_.experts, kTileRows)),
      scores_(model.max_rows, shared_gate_col_ + kTileRows),
      common_inner_(model.max_rows, shape_.width),
      routed_inner_(model.max_rows * shape_.experts_used, shape_.expert_width),
      ups_(cpu.pool.size() * kMaxOperands, kMaxTaskTiles * kTileRows) {}

std::span<const FeedForward::Use> FeedForward::uses_of(size_t expert) const {
  return std::span(routed_uses_).subspan(starts_[expert], starts_[expert + 1] - starts_[expert]);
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
  last_scores_.resize(rows);
  cpu_.for_each_row(rows, [&](size_t row) {
    last_scores_[row] =
        choose_experts({scores_.row(row), shape_.experts},
                       std::span(choices_).subspan(row * shape_.experts_used, shape_.experts_used));
    common_uses_[row] = {row, 1 / (1 + std::exp(-scores_.row(row)[shared_gate_col_]))};
  });
  sort_by_expert();
}

std::vector<float> FeedForward::routing_margins() const {
  std::vector<float> margins = last_scores_;
  for (size_t row = 0; row < margins.size(); ++row)
    margins[row] -= *std::max_element(scores_.row(row), scores_.row(row) + shape_.experts);
  return margins;
}

void FeedForward::assign(std::span<const Choice> choices) {
  choices_.assign(choices.begin(), choices.end());
  common_uses_.resize(choices.size() / shape_.experts_used);
  sort_by_expert();
}

void FeedForward::list_wanted(std::span<const MlpWeights> routed) {
  wanted_.clear();
  for (size_t expert = 0; expert < routed.size(); ++expert)
    if (!uses_of(expert).empty()) wanted_.push_back(routed[expert]);
}

void FeedForward::expect(const RouterWeights& weights, std::span<const MlpWeights> routed, size_t rows,
                         const Activations& in) {
  route(weights, rows, in);
  list_wanted(routed);
  cpu_.experts->expect(wanted_);
}

void FeedForward::add_groups(const MlpWeights& weights, std::span<const Use> uses, const Activations& inner,
                             size_t first_inner, bool is_present) {
  for (size_t first = 0; first < uses.size(); first += kMaxOperands)
    groups_.push_back({&weights, uses.subspan(first, std::min(kMaxOperands, uses.size() - first)), &inner,
                       first_inner + first, is_present});
}

// inner = silu(gate x) * up x, for some of its columns.
void FeedForward::gate_up(const Task& task, size_t thread, const Activations& in) const {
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
void FeedForward::down_proj(const Group& group, Range tiles, const Activations& sum) const {
  std::array<Operand, kMaxOperands> operands;
  for (size_t i = 0; i < group.uses.size(); ++i)
    operands[i] = group.inner->operand(
        group.first_inner + i, sum.row(group.uses[i].row) + tiles.first * kTileRows, group.uses[i].weight);
  cpu_.kernels.multiply(cpu_.weights[group.weights->down], tiles.first, tiles.count,
                        {operands.data(), group.uses.size()}, Sink::kAdd);
}

// For widen(), over the groups whose weights are present, or over the others.
void FeedForward::list_tasks(bool present) {
  const auto tiles_of = [&](const Group& group) {
    return group.is_present == present ? cpu_.weights[group.weights->gate].tiles() : 0;
  };
  size_t all_tiles = 0;
  for (const Group& group : groups_) all_tiles += tiles_of(group);
  // Two tiles make one group of 8-bit activations.
  const size_t step =
      std::min(kMaxTaskTiles, round_up(cpu_.tiles_per_task(all_tiles / 2, common_uses_.size()), 2));
  tasks_.clear();
  for (const Group& group : groups_) {
    const size_t tiles = tiles_of(group);
    for (size_t tile = 0; tile < tiles; tile += step)
      tasks_.push_back({&group, {tile, std::min(step, tiles - tile)}});
  }
}

// A task owns its columns of the sum for all networks, which fixes the order of the additions.
void FeedForward::down_proj_groups(const Activations& sum) {
  const size_t tiles = sum.cols() / kTileRows;
  const size_t parts = std::min(tiles, 4 * cpu_.pool.size());
  cpu_.pool.run(parts, [&](size_t part, size_t /*thread*/) {
    for (const Group& group : groups_) down_proj(group, share(tiles, parts, part), sum);
  });
}

void FeedForward::run_groups(const Activations& in, const Activations& sum) {
  list_tasks(true);
  cpu_.pool.run(tasks_.size(), [&](size_t task, size_t thread) { gate_up(tasks_[task], thread, in); });
  down_proj_groups(sum);
}

// For experts that stay in their files. In each wave, the work on those that are present hides the reads.
void FeedForward::run_waves(std::span<const MlpWeights> routed, const MlpWeights* shared,
                            const Activations& in, const Activations& sum) {
  ExpertCache& cache = *cpu_.experts;
  list_wanted(routed);
  cache.begin(wanted_, common_uses_.size() > kFewRows);
  size_t expert = 0;
  for (size_t left = wanted_.size(); left > 0; groups_.clear()) {
    for (const bool is_present : cache.next_wave()) {
      while (uses_of(expert).empty()) ++expert;
      add_groups(routed[expert], uses_of(expert), routed_inner_, starts_[expert], is_present);
      ++expert;
      --left;
    }
    if (left == 0 && shared != nullptr) add_groups(*shared, common_uses_, common_inner_, 0);
    list_tasks(true);
    cpu_.pool.run(tasks_.size() + cache.unpack_tasks(cpu_.pool.size()), [&](size_t task, size_t thread) {
      task < tasks_.size() ? gate_up(tasks_[task], thread, in) : cache.unpack(task - tasks_.size());
    });
    cache.settle();
    list_tasks(false);
    cpu_.pool.run(tasks_.size(), [&](size_t task, size_t thread) { gate_up(tasks_[task], thread, in); });
    down_proj_groups(sum);
  }
}

void FeedForward::add_dense(const MlpWeights& weights, size_t rows, const Activations& in,
                            const Activations& sum) {
  common_uses_.resize(rows);
  for (size_t row = 0; row < rows; ++row) common_uses_[row] = {row, 1};
  groups_.clear();
  add_groups(weights, common_uses_, common_inner_, 0);
  run_groups(in, sum);
}

void FeedForward::add_experts(std::span<const MlpWeights> routed, const MlpWeights* shared_or_null,
                              const Activations& in, const Activations& sum) {
  groups_.clear();
  if (cpu_.experts) return run_waves(routed, shared_or_null, in, sum);
  for (size_t expert = 0; expert < routed.size(); ++expert)
    add_groups(routed[expert], uses_of(expert), routed_inner_, starts_[expert]);
  if (shared_or_null != nullptr) add_groups(*shared_or_null, common_uses_, common_inner_, 0);
  run_groups(in, sum);
}

}  // namespace quoll
