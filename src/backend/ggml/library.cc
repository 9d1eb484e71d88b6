#include "backend/ggml/library.h"

#include <dlfcn.h>
#include <spdlog/spdlog.h>

#include <atomic>

#include "base/error.h"
#include "base/strings.h"

namespace quoll::ggml {
namespace {

namespace fs = std::filesystem;

std::atomic<bool> broken = false;
thread_local std::string last_error;

void forward_log(ggml_log_level level, const char* text, void* /*data*/) {
  if (level == GGML_LOG_LEVEL_DEBUG || trimmed(text).empty()) return;
  if (level == GGML_LOG_LEVEL_ERROR) last_error = trimmed(text);
  spdlog::log(level == GGML_LOG_LEVEL_ERROR ? spdlog::level::warn : spdlog::level::debug, "ggml: {}",
              trimmed(text));
}

// ggml ends the process when a driver fails, unless this does not return. On Metal's own threads nothing can
// catch the exception, so the message goes to the log as well.
[[noreturn]] void throw_instead(const char* message) {
  broken = true;
  const Error error(Code::kSystem, "ggml failed: {}. Update the GPU's driver, or use --device none.",
                    trimmed(message));
  spdlog::error("{}", error.what());
  throw error;
}

fs::path library_folder() {
  Dl_info library{};
  ::dladdr(reinterpret_cast<void*>(ggml_backend_dev_count), &library);
  return fs::canonical(library.dli_fname).parent_path();
}

// Each build has a back end for the CPU, in one or several variants.
bool has_backends(const fs::path& folder) {
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(folder, missing))
    if (entry.path().filename().string().starts_with("libggml-cpu")) return true;
  return false;
}

std::string name_of(ggml_backend_dev_t device) {
  return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU ? "ggml-cpu"
                                                                       : ggml_backend_dev_name(device);
}

}  // namespace

fs::path backend_folder(const fs::path& libraries, const fs::path& built) {
  const fs::path prefix = libraries.parent_path();
  for (const fs::path& folder : {prefix / "libexec", built, prefix / "bin", libraries})
    if (has_backends(folder)) return folder;
  throw Error(Code::kSystem, "The ggml in {} has no back ends. Install it again, and run ./run.",
              prefix.string());
}

void start_library() {
  const std::string built = fmt::format("{}.{}", QUOLL_GGML_MAJOR, QUOLL_GGML_MINOR);
  if (!std::string_view(ggml_version()).starts_with(built + "."))
    throw Error(Code::kSystem, "Quoll was built for ggml {}, and finds {}. Run ./run to build again.", built,
                ggml_version());
  ggml_log_set(forward_log, nullptr);
  ggml_set_abort_callback(throw_instead);
  // Given no folder, it would load libraries from the working directory too.
  if (ggml_backend_dev_count() == 0)
    ggml_backend_load_all_from_path(backend_folder(library_folder(), QUOLL_GGML_BACKENDS).c_str());
}

Device describe(ggml_backend_dev_t handle) {
  ggml_backend_dev_props properties{};
  ggml_backend_dev_get_props(handle, &properties);
  Device device{.name = name_of(handle),
                .description = std::string(trimmed(properties.description)),
                .free_bytes = properties.memory_free,
                .total_bytes = properties.memory_total,
                .api = ggml_backend_reg_name(ggml_backend_dev_backend_reg(handle)),
                .bus_id = properties.device_id != nullptr ? properties.device_id : ""};
  if (properties.type == GGML_BACKEND_DEVICE_TYPE_CPU || device.description.starts_with("llvmpipe")) {
    device.kind = DeviceKind::kEmulated;
  } else if (device.api == "MTL" || device.api == "Metal") {
    device.kind = DeviceKind::kMetal;
    device.attention_copy.in_graph = true;
  } else if (properties.type == GGML_BACKEND_DEVICE_TYPE_IGPU) {
    device.kind = DeviceKind::kIntegrated;
  }
  if (device.api == "CUDA" || device.api == "ROCm")
    device.attention_copy = {.of_f16_too = false, .in_graph = QUOLL_GGML_MAJOR > 0 || QUOLL_GGML_MINOR >= 14};
  return device;
}

std::vector<Device> devices() {
  std::vector<Device> all;
  for (size_t i = 0; i < ggml_backend_dev_count(); ++i)
    if (ggml_backend_dev_t device = ggml_backend_dev_get(i);
        ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_ACCEL)
      all.push_back(describe(device));
  return all;
}

ggml_backend_dev_t find_device(const std::string& name) {
  for (size_t i = 0; i < ggml_backend_dev_count(); ++i)
    if (name_of(ggml_backend_dev_get(i)) == name) return ggml_backend_dev_get(i);
  throw Error(Code::kNotFound, "There is no device {}. See --list-devices.", name);
}

void synchronize(ggml_backend_t backend) {
  last_error.clear();
  ggml_backend_synchronize(backend);
  if (!last_error.empty())
    throw Error(Code::kSystem,
                "The GPU failed: {}. Restart Quoll with fewer programs open, a smaller -c or --device none.",
                last_error);
}

bool is_broken() { return broken; }

}  // namespace quoll::ggml
