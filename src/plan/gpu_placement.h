// Sharing a model between a GPU and the CPU.
#pragma once

#include <span>
#include <utility>

#include "plan/memory_plan.h"

namespace quoll {

struct GpuNeeds {
  Device device;
  GpuOptions options;
  ModelShape shape;
  MemoryNeeds on_cpu;  // with the costs of a model that the CPU runs whole
  bool from_disk = false;
  uint64_t vision_bytes = 0;  // on the GPU
};

// The placement that leaves the CPU least to do, and fits both memories. Throws if there is none.
MemoryPlan plan_with_gpu(const GpuNeeds& needs, const MachineMemory& machine);

// The same, for the first of some variants of a model that keeps all its layers on the GPU, or else for the
// one that keeps most. Gives its index too.
std::pair<size_t, MemoryPlan> plan_best_variant(std::span<const GpuNeeds> variants,
                                                const MachineMemory& machine);

// Below `limit`, with any placement; 0 if there is none.
size_t longest_gpu_context(const GpuNeeds& needs, size_t limit, const MachineMemory& machine);

// What keeps the GPU of `plan` from holding more, and which settings change that. `needs` are those of the
// whole model in RAM.
std::vector<GpuNote> explain_placement(const GpuNeeds& needs, const MemoryPlan& plan,
                                       const MachineMemory& machine);

}  // namespace quoll
