// The back end for GPUs. backend/ggml/ implements it; in a build without ggml there are no devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/cpu_backend.h"

namespace quoll {

enum class DeviceKind {
  kDiscrete,    // with memory of its own
  kMetal,       // Apple's, which may use a part of RAM
  kIntegrated,  // any other in RAM
  kEmulated,    // ggml's CPU code, or a driver that computes on the CPU
};

struct Device {
  std::string name;  // "CUDA0"
  std::string description;
  DeviceKind kind = DeviceKind::kDiscrete;
  uint64_t free_bytes = 0;
  uint64_t total_bytes = 0;

  bool is_in_ram() const { return kind != DeviceKind::kDiscrete; }
};

// Throws if ggml is there but cannot be loaded.
std::vector<Device> list_devices();

// What a GPU holds beside the weights of its layers.
struct GpuRoom {
  size_t pages = 0;
  size_t sequences = 1;  // in one pass
  size_t host_expert_layers =
      0;                    // the first layers, whose routed experts the CPU holds; the MTP head's is last
  size_t expert_slots = 0;  // for each of those layers: experts that the GPU caches
};

// `cpu` is for the experts that the CPU holds. Its memory is first taken by finish_loading().
std::unique_ptr<Backend> make_gpu_backend(const Device& device, const GpuRoom& room, const CpuOptions& cpu);

}  // namespace quoll
