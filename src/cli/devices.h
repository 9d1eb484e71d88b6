#pragma once

#include <filesystem>

#include "engine/engine.h"

namespace quoll {

void print_devices();

// Runs the model on the CPU and then as placed on the GPU, and prints how far the two lie apart. Throws if
// that is more than rounding explains.
void run_check_gpu(const std::filesystem::path& path, const EngineOptions& options);

}  // namespace quoll
