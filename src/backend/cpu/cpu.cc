#include "backend/cpu/cpu.h"

#include <array>
#include <cmath>

#include "base/system.h"

namespace quoll {

Cpu::Cpu(const CpuOptions& options)
    : kernels(select_kernels(options.kernels)),
      shared_pool(options.pool
                      ? options.pool
                      : std::make_shared<ThreadPool>(options.threads > 0 ? options.threads : usable_cores())),
      pool(*shared_pool),
      weights(options.resolve_codebooks.value_or(false)),
      expert_share_(options.expert_share) {}

void Cpu::configure(const ModelShape& plan) {
  norm_epsilon = plan.norm_epsilon;
  if (expert_share_ && plan.feed_forward.experts > 0)
    experts.emplace(weights, kernels, *expert_share_, plan.feed_forward.experts_used);
}

std::vector<MlpWeights> Cpu::add_routed(std::span<const StoredMlp> stored) {
  std::vector<MlpWeights> all;
  for (const StoredMlp& one : stored)
    all.push_back(experts ? experts->add(one)
                          : MlpWeights{weights.add(one.gate), weights.add(one.up), weights.add(one.down)});
  return all;
}

void Cpu::finish_loading() {
  weights.load(kernels, pool);
  if (experts) experts->finish_loading();
}

size_t Cpu::tiles_per_task(size_t tiles, size_t rows) const {
  // Several tasks for each thread let the others make up for a slow one. With many rows a task also
  // has to stay short, since the last one runs alone.
  return std::clamp<size_t>(ceil_div(tiles, 8 * pool.size()), 1, rows > 16 ? 16 : 64);
}

void Cpu::project(const Activations& in, size_t rows, std::initializer_list<Projection> projections,
                  const Activations& out, Sink sink) {
  const size_t blocks = ceil_div(rows, kMaxOperands);
  size_t all_tiles = 0;
  for (const Projection& projection : projections) all_tiles += weights[projection.matrix].tiles();
  const size_t step = tiles_per_task(all_tiles * blocks, rows);
  tasks_.clear();
  for (size_t first = 0; first < rows; first += kMaxOperands) {
    for (const Projection& projection : projections) {
      const size_t tiles = weights[projection.matrix].tiles();
      for (size_t tile = 0; tile < tiles; tile += step)
        tasks_.push_back({&projection,
                          {first, std::min(kMaxOperands, rows - first)},
                          {tile, std::min(step, tiles - tile)}});
    }
  }
  pool.run(tasks_.size(), [&](size_t index, size_t /*thread*/) {
    const Task& task = tasks_[index];
    const size_t col = task.projection->first_col + task.tiles.first * kTileRows;
    std::array<Operand, kMaxOperands> operands;
    for (size_t i = 0; i < task.rows.count; ++i)
      operands[i] = in.operand(task.rows.first + i, out.row(task.rows.first + i) + col);
    kernels.multiply(weights[task.projection->matrix], task.tiles.first, task.tiles.count,
                     {operands.data(), task.rows.count}, sink);
  });
}

void Cpu::quantize(const Activations& activations, size_t rows) {
  for_each_row(rows, [&](size_t row) { activations.quantize(kernels, row, 0, activations.cols()); });
}

void Cpu::rms_norm(const float* in, const float* weight, size_t count, float* out) const {
  const float mean_square = kernels.dot(in, in, count) / static_cast<float>(count);
  kernels.scale(in, 1 / std::sqrt(mean_square + norm_epsilon), weight, count, out);
}

}  // namespace quoll
