// ggml as a whole: its start, its devices and its ways to report a failure.
#pragma once

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml.h>

#include <filesystem>
#include <string>
#include <vector>

#include "backend/gpu/gpu_backend.h"

namespace quoll::ggml {

// Before any other call. Throws if the library cannot be used.
void start_library();

// Where a ggml whose library lies in `libraries` has its back ends, if it loads them at run time. It was told
// of `built` when it was built, but Homebrew removes that folder with each upgrade.
std::filesystem::path backend_folder(const std::filesystem::path& libraries,
                                     const std::filesystem::path& built);

std::vector<Device> devices();

// Throws if there is none of that name.
ggml_backend_dev_t find_device(const std::string& name);
Device describe(ggml_backend_dev_t handle);

// Waits for the device. Throws if its work failed, which Metal only logs.
void synchronize(ggml_backend_t backend);

// After a fatal error, ggml may fail again in freeing what it holds, and there it cannot be caught.
bool is_broken();

}  // namespace quoll::ggml
