#include "backend/ggml/library.h"

#include <dlfcn.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <mutex>

#include "backend/gpu/gpu_backend.h"
#include "base/error.h"
#include "base/strings.h"

namespace quoll::ggml {
namespace {

std::atomic<bool> broken = false;

void forward_log(ggml_log_level level, const char* text, void* /*data*/) {
  if (level == GGML_LOG_LEVEL_DEBUG || trimmed(text).empty()) return;
  spdlog::log(level == GGML_LOG_LEVEL_ERROR ? spdlog::level::warn : spdlog::level::debug, "ggml: {}",
              trimmed(text));
}

// ggml ends the process when a driver fails, unless this does not return.
[[noreturn]] void throw_instead(const char* message) {
  broken = true;
  throw Error(Code::kSystem, "ggml failed: {}. Update the GPU's driver, or use --device none.",
              trimmed(message));
}

void open_once() {
  void* library = ::dlopen(QUOLL_GGML_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  const auto require = [](void* found) {
    if (found == nullptr)
      throw Error(Code::kSystem, "Cannot load ggml: {}. Check the GPU's driver, and build again with ./run.",
                  ::dlerror());
    return found;
  };
  require(library);
#define QUOLL_FIND(name) name = reinterpret_cast<decltype(name)>(require(::dlsym(library, #name)));
  QUOLL_GGML_FUNCTIONS(QUOLL_FIND)
#undef QUOLL_FIND
  if (!std::string_view(ggml_version()).starts_with(QUOLL_GGML_VERSION "."))
    throw Error(Code::kSystem, "Quoll was built for ggml {}, and finds {}. Build again with ./run.",
                QUOLL_GGML_VERSION, ggml_version());
  ggml_log_set(forward_log, nullptr);
  ggml_set_abort_callback(throw_instead);
  // Given no folder, it would load libraries from the working directory too.
  if (ggml_backend_dev_count() == 0) ggml_backend_load_all_from_path(QUOLL_GGML_BACKENDS);
}

std::string name_of(ggml_backend_dev_t device) {
  return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU ? "ggml-cpu"
                                                                       : ggml_backend_dev_name(device);
}

Device describe(ggml_backend_dev_t handle) {
  Device device{name_of(handle), std::string(trimmed(ggml_backend_dev_description(handle)))};
  const std::string_view family = ggml_backend_reg_name(ggml_backend_dev_backend_reg(handle));
  if (ggml_backend_dev_type(handle) == GGML_BACKEND_DEVICE_TYPE_CPU ||
      device.description.starts_with("llvmpipe"))
    device.kind = DeviceKind::kEmulated;
  else if (family == "MTL" || family == "Metal")
    device.kind = DeviceKind::kMetal;
  else if (ggml_backend_dev_type(handle) == GGML_BACKEND_DEVICE_TYPE_IGPU)
    device.kind = DeviceKind::kIntegrated;
  size_t free = 0, total = 0;
  ggml_backend_dev_memory(handle, &free, &total);
  device.free_bytes = free;
  device.total_bytes = total;
  return device;
}

}  // namespace

void open_library() {
  static std::once_flag opened;
  static std::exception_ptr failure;
  std::call_once(opened, [] {
    try {
      open_once();
    } catch (...) {
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

bool is_broken() { return broken; }

ggml_backend_dev_t find_device(const std::string& name) {
  open_library();
  for (size_t i = 0; i < ggml_backend_dev_count(); ++i)
    if (name_of(ggml_backend_dev_get(i)) == name) return ggml_backend_dev_get(i);
  throw Error(Code::kNotFound, "There is no device {}. See --list-devices.", name);
}

}  // namespace quoll::ggml

std::vector<quoll::Device> quoll::list_devices() {
  ggml::open_library();
  std::vector<Device> devices;
  for (size_t i = 0; i < ggml::ggml_backend_dev_count(); ++i)
    if (ggml_backend_dev_t device = ggml::ggml_backend_dev_get(i);
        ggml::ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_ACCEL)
      devices.push_back(ggml::describe(device));
  return devices;
}
