#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <vector>

#include "backend/cpu/activations.h"
#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/expert_cache.h"
#include "backend/cpu/weight_store.h"
#include "backend/weight_map.h"
#include "base/thread_pool.h"
#include "kernels/kernels.h"

namespace quoll {

// A half-open range of rows or tiles.
struct Range {
  size_t first = 0;
  size_t count = 0;
};

// The `index`-th of `parts` nearly equal parts of [0, total).
constexpr Range share(size_t total, size_t parts, size_t index) {
  const size_t first = total * index / parts;
  return {first, total * (index + 1) / parts - first};
}

// What the CPU's operations share: kernels, threads, weights, and the steps that all of them take.
class Cpu {
 public:
  explicit Cpu(const CpuOptions& options);

  const Kernels& kernels;
  const std::shared_ptr<ThreadPool> shared_pool;
  ThreadPool& pool;
  WeightStore weights;
  std::optional<ExpertCache> experts;  // if they stay in their files
  float norm_epsilon = 0;

  // A plan calls the first two, which read no weights. load() calls them too.
  void add_matrices(const ModelShape& shape, const WeightMap& map);
  void make_expert_cache(const ModelShape& shape, const WeightMap& map);
  void load(const ModelShape& shape, const WeightMap& map);

  // A matrix, and the column of the output at which its product starts.
  struct Projection {
    MatrixId matrix;
    size_t first_col = 0;
  };

  // Multiplies the first `rows` rows of `in`, whose 8-bit copy is current, by each matrix.
  void project(const Activations& in, size_t rows, std::initializer_list<Projection> projections,
               const Activations& out, Sink sink = Sink::kStore);

  // Calls body(row) for each row; on other threads only if there are enough to pay for that.
  template <class Body>
  void for_each_row(size_t rows, const Body& body) {
    constexpr size_t kRowsPerTask = 16;
    pool.run(ceil_div(rows, kRowsPerTask), [&](size_t task, size_t /*thread*/) {
      for (size_t row = task * kRowsPerTask; row < std::min(rows, (task + 1) * kRowsPerTask); ++row)
        body(row);
    });
  }

  void quantize(const Activations& activations, size_t rows);
  void rms_norm(const float* in, const float* weight, size_t count, float* out) const;

  // Tiles for one task, out of a job's `tiles`, when each is multiplied by `rows` rows.
  size_t tiles_per_task(size_t tiles, size_t rows) const;

 private:
  struct Task {
    const Projection* projection;
    Range rows, tiles;
  };
  std::optional<double> expert_share_;
  std::vector<Task> tasks_;
};

}  // namespace quoll
