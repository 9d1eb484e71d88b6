// Sharing a model between a GPU and the CPU.
#pragma once

#include <optional>
#include <string>

#include "engine/memory_plan.h"

namespace quoll {

// The device that the options ask for. Logs the reason if they ask for one in vain.
std::optional<Device> choose_device(const GpuOptions& options);

// The types that the device computes attention with, in place of those asked for.
KvTypes kv_types_on(const Device& device, KvTypes asked);

struct GpuNeeds {
  Device device;
  GpuOptions options;
  Plan shape;
  MemoryNeeds on_cpu;  // with the costs of a model that the CPU runs whole
  bool from_disk = false;
  uint64_t vision_bytes = 0;  // on the GPU
};

// The placement that leaves the CPU least to do, and fits both memories. Throws if there is none.
MemoryPlan plan_with_gpu(const GpuNeeds& needs, const MachineMemory& machine);

// What raising macOS's limit on the GPU's memory would gain over `plan`; empty if nothing.
std::string wired_limit_advice(const GpuNeeds& needs, const MemoryPlan& plan, const MachineMemory& machine);

}  // namespace quoll
