// The check of a GPU at its first start with a model: a few layers against the CPU.
#pragma once

#include "engine/startup/gpu_agreement.h"
#include "engine/startup/setup.h"

namespace quoll {

struct SelfCheck {
  Verdict verdict = Verdict::kAgrees;
  std::string reason;  // for the user, unless it agrees
};

// Of the layers that the plan gives the GPU, a few that have each of their kinds of tensor and placement.
std::vector<size_t> layers_to_check(const Checkpoint& checkpoint, const Config& config, const GpuPlan& plan);

// Remembers the result, for this device, software and layout. Throws if the GPU cannot run the model.
SelfCheck check_gpu_once(const Setup& setup);

}  // namespace quoll
