// For a build without ggml.
#include "backend/gpu/gpu_backend.h"
#include "backend/vision.h"
#include "base/error.h"

namespace quoll {
namespace {

[[noreturn]] void refuse_device(const std::string& name) {
  throw Error(Code::kUnsupported, "This build cannot use {}, as it was made without ggml. See docs/gpus.md.",
              name);
}

}  // namespace

std::vector<Device> list_devices() { return {}; }

std::unique_ptr<Backend> make_gpu_backend(const Device& device, const GpuRoom& /*room*/,
                                          const CpuOptions& /*cpu*/) {
  refuse_device(device.name);
}

std::unique_ptr<VisionBackend> make_gpu_vision(const VisionLayout& /*layout*/, const std::string& device,
                                               const CpuOptions& /*cpu*/) {
  refuse_device(device);
}

}  // namespace quoll
