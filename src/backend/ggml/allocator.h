#pragma once

#include <vector>

#include "backend/ggml/tensors.h"

namespace quoll::ggml {

// Lays out the intermediate results of graphs, which all share one buffer. It goes through ggml's scheduler,
// because only that lets a back end reorder a graph and keep the inputs of its fusions alive. The scheduler
// remembers one graph, so they are computed without it.
class Allocator {
 public:
  explicit Allocator(ggml_backend_t backend);

  // Takes this much now. Later graphs fit inside, or make it grow.
  void reserve(uint64_t bytes);

  // Once for each graph, while the device is idle. Throws if the device has no room.
  void allocate(ggml_cgraph* graph);

  // Earlier graphs stay valid while this stays the same.
  uint64_t generation() const { return generation_; }
  uint64_t bytes() const { return bytes_; }

 private:
  void make_scheduler(size_t tensors);
  void note_result(bool fits);

  Owned<ggml_backend> cpu_;  // the scheduler insists on one
  std::vector<ggml_backend_t> backends_;
  Owned<ggml_backend_sched> scheduler_;
  size_t max_tensors_ = 0;
  uint64_t reserved_ = 0, bytes_ = 0, generation_ = 0;
};

}  // namespace quoll::ggml
