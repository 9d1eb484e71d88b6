// For a build without ggml.
#include "backend/gpu/gpu_backend.h"
#include "base/error.h"

namespace quoll {

std::vector<Device> list_devices() { return {}; }

std::unique_ptr<Backend> make_gpu_backend(const Device& device, const GpuRoom& /*room*/,
                                          const CpuOptions& /*cpu*/) {
  throw Error(Code::kUnsupported, "This build cannot use {}, as it was made without ggml. See docs/gpus.md.",
              device.name);
}

}  // namespace quoll
