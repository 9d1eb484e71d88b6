// Which GPU to compute on, and why any other is left alone.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "plan/memory_options.h"

namespace quoll {

struct DeviceChoice {
  std::optional<Device> device;
  std::vector<GpuNote> notes;
};

// What there is to choose from.
struct Hardware {
  std::string card_maker;  // as the system reports it; empty if it knows of no GPU
  bool has_ggml = false;
  std::function<std::vector<Device>()> list;  // loads the drivers, and may throw

  static Hardware of_this_machine();
};

DeviceChoice choose_device(const GpuOptions& options, const Hardware& hardware);

// The types that the device computes attention with, in place of those asked for.
KvTypes kv_types_on(const Device& device, KvTypes asked);

}  // namespace quoll
