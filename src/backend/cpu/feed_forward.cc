#include "backend/cpu/feed_forward.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace quoll {
namespace {

// Of the gate, and then of the up projection, before the two are joined.
constexpr size_t kTilesAtOnce = 32;

}  // namespace

FeedForward::FeedForward(Cpu& cpu, const ModelShape& model)
    : cpu_(cpu),
      shape_(model.feed_forward),
      shared_gate_col_(round_up(shape_.experts, kTileRows)),
      scores_(model.max_rows, shared_gate_col_ + kTileRows),
      common_inner_(model.max_rows, shape_.width),
      routed_inner_(model.max_rows * shape_.experts_used, shape_.expert_width),
      ups_(cpu.pool.size() * kMaxOperands, kTilesAtOnce * kTileRows),
      tasks_(cpu.pool.size()) {}

std::span<const FeedForward::Use> FeedForward::uses_of(size_t expert) const {
  return std::span(routed_uses_).subspan(starts_[expert], starts_[expert + 1] - starts_[expert]);
}

void FeedForward::begin(size_t rows) {
  common_uses_.resize(rows);
  for (size_t row = 0; row < rows; ++row) common_uses_[row] = {row, 1};
  groups_.clear();
}

void FeedForward::sort_by_expert() {
  starts_.assign(shape_.experts + 1, 0);
  for (const Choice& choice : choices_) ++starts_[choice.expert];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  routed_uses_.resize(choices_.size());
  for (size_t i = choices_.size(); i-- > 0;)
    routed_uses_[--starts_[choices_[i].expert]] = {i / shape_.experts_used, choices_[i].weight};
}

// The router alone is too small to occupy many threads, so the gate and up projections of `groups_` join it.
void FeedForward::route(const RouterWeights& weights, size_t rows, const Activations& in) {
  const Cpu::Projection matrices[] = {{weights.experts}, {weights.shared_gate, shared_gate_col_}};
  const Cpu::Products router{in, {0, rows}, matrices, scores_};
  tasks_.clear();
  const size_t first_group = cpu_.add_tasks(router, tasks_);
  add_tasks(Stage::kGateUp, first_group);
  cpu_.pool.run(tasks_.count(), [&](size_t task, size_t thread) {
    tasks_.run(task, [&](size_t id, Range tiles) {
      id < first_group ? cpu_.multiply(router, id, tiles)
                       : gate_up(groups_[id - first_group], tiles, thread, in);
    });
  });
  choices_.resize(rows * shape_.experts_used);
  last_scores_.resize(rows);
  cpu_.for_each_row(rows, [&](size_t row) {
    last_scores_[row] = choose_experts(
        {scores_.row(row), shape_.experts},
        std::span(choices_).subspan(row * shape_.experts_used, shape_.experts_used), shape_.renormalised);
    common_uses_[row].weight = 1 / (1 + std::exp(-scores_.row(row)[shared_gate_col_]));
  });
  sort_by_expert();
}

std::vector<float> FeedForward::routing_margins() const {
  std::vector<float> margins = last_scores_;
  for (size_t row = 0; row < margins.size(); ++row)
    margins[row] -= *std::max_element(scores_.row(row), scores_.row(row) + shape_.experts);
  return margins;
}

void FeedForward::list_wanted(std::span<const MlpWeights> routed) {
  wanted_.clear();
  for (size_t expert = 0; expert < routed.size(); ++expert)
    if (!uses_of(expert).empty()) wanted_.push_back(routed[expert]);
}

std::span<const MlpWeights> FeedForward::predict(const Layer& layer, size_t rows, const Activations& in) {
  begin(rows);
  route(layer.router, rows, in);
  wanted_.clear();
  for (size_t rank = 0; rank < shape_.experts_used; ++rank)
    for (size_t row = 0; row < rows; ++row)
      wanted_.push_back(layer.experts[choices_[row * shape_.experts_used + rank].expert]);
  return wanted_;
}

void FeedForward::add_groups(const MlpWeights& weights, std::span<const Use> uses, const Activations& inner,
                             size_t first_inner, Stage stage) {
  const size_t blocks = ceil_div(uses.size(), kMaxOperands);
  for (size_t block = 0; block < blocks; ++block) {
    const Range own = share(uses.size(), blocks, block);
    groups_.push_back({&weights, uses.subspan(own.first, own.count), &inner, first_inner + own.first, stage});
  }
}

// inner = silu(gate x) * up x, for some of its columns.
void FeedForward::gate_up(const Group& group, Range tiles, size_t thread, const Activations& in) const {
  const size_t rows = group.uses.size();
  for (size_t tile = tiles.first; tile < tiles.end(); tile += kTilesAtOnce) {
    const size_t count = std::min(kTilesAtOnce, tiles.end() - tile);
    const auto gate_of = [&](size_t i) { return group.inner->row(group.first_inner + i) + tile * kTileRows; };
    const auto up_of = [&](size_t i) { return ups_.row(thread * kMaxOperands + i); };
    const auto multiply = [&](MatrixId matrix, const auto& out_of) {
      std::array<Operand, kMaxOperands> operands;
      for (size_t i = 0; i < rows; ++i) operands[i] = in.operand(group.uses[i].row, out_of(i));
      cpu_.kernels.multiply(cpu_.weights[matrix], tile, count, {operands.data(), rows}, Sink::kStore);
    };
    multiply(group.weights->gate, gate_of);
    multiply(group.weights->up, up_of);
    for (size_t i = 0; i < rows; ++i) {
      cpu_.kernels.multiply_by_silu(up_of(i), gate_of(i), count * kTileRows, gate_of(i));
      group.inner->quantize(cpu_.kernels, group.first_inner + i, tile * kTileRows, count * kTileRows);
    }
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

// The gate and up projections of the groups at that stage.
void FeedForward::add_tasks(Stage stage, size_t first_id) {
  for (size_t i = 0; i < groups_.size(); ++i)
    if (const Group& group = groups_[i]; group.stage == stage)
      tasks_.add(first_id + i, cpu_.weights[group.weights->gate], group.uses.size(), 2);
}

void FeedForward::gate_up_groups(Stage stage, const Activations& in) {
  tasks_.clear();
  add_tasks(stage, 0);
  cpu_.pool.run(tasks_.count(), [&](size_t task, size_t thread) {
    tasks_.run(task, [&](size_t id, Range tiles) { gate_up(groups_[id], tiles, thread, in); });
  });
}

// A task owns its columns of the sum for all networks, which fixes the order of the additions.
void FeedForward::down_proj_groups(const Activations& sum) {
  const size_t tiles = sum.cols() / kTileRows;
  const size_t parts = std::min(ceil_div(tiles, kPairTiles), 4 * cpu_.pool.size());
  cpu_.pool.run(parts, [&](size_t part, size_t /*thread*/) {
    for (const Group& group : groups_) down_proj(group, share(tiles, parts, part, kPairTiles), sum);
  });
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
      add_groups(routed[expert], uses_of(expert), routed_inner_, starts_[expert],
                 is_present ? Stage::kGateUp : Stage::kReading);
      ++expert;
      --left;
    }
    if (left == 0 && shared != nullptr) add_groups(*shared, common_uses_, common_inner_, 0, Stage::kGateUp);
    gate_up_groups(Stage::kGateUp, in);
    cpu_.pool.run(cache.unpack_tasks(cpu_.pool.size()),
                  [&](size_t /*task*/, size_t /*thread*/) { cache.unpack_next(); });
    cache.settle();
    gate_up_groups(Stage::kReading, in);
    down_proj_groups(sum);
  }
}

// Any groups so far are the shared expert's, with only their down projection left.
void FeedForward::run_experts(std::span<const MlpWeights> routed, const Activations& in,
                              const Activations& sum) {
  const auto shared = static_cast<ptrdiff_t>(groups_.size());
  for (Group& group : groups_) group.stage = Stage::kDown;
  for (size_t expert = 0; expert < routed.size(); ++expert)
    if (!uses_of(expert).empty())
      add_groups(routed[expert], uses_of(expert), routed_inner_, starts_[expert], Stage::kGateUp);
  std::rotate(groups_.begin(), groups_.begin() + shared, groups_.end());
  gate_up_groups(Stage::kGateUp, in);
  down_proj_groups(sum);
}

void FeedForward::add_dense(const MlpWeights& weights, size_t rows, const Activations& in,
                            const Activations& sum) {
  begin(rows);
  add_groups(weights, common_uses_, common_inner_, 0, Stage::kGateUp);
  gate_up_groups(Stage::kGateUp, in);
  cpu_.project(common_inner_, rows, {{weights.down}}, sum, Sink::kAdd);
}

void FeedForward::add_experts(const Layer& layer, size_t rows, const Activations& in,
                              const Activations& sum) {
  begin(rows);
  if (!cpu_.experts) add_groups(layer.mlp, common_uses_, common_inner_, 0, Stage::kGateUp);
  route(layer.router, rows, in);
  cpu_.experts ? run_waves(layer.experts, &layer.mlp, in, sum) : run_experts(layer.experts, in, sum);
}

void FeedForward::add_chosen(std::span<const MlpWeights> routed, std::span<const Choice> choices,
                             const Activations& in, const Activations& sum) {
  begin(choices.size() / shape_.experts_used);
  choices_.assign(choices.begin(), choices.end());
  sort_by_expert();
  cpu_.experts ? run_waves(routed, nullptr, in, sum) : run_experts(routed, in, sum);
}

}  // namespace quoll
