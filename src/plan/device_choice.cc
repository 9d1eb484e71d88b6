#include "plan/device_choice.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/graphics_card.h"
#include "base/strings.h"

namespace quoll {
namespace {

DeviceChoice cpu_alone(const std::string& reason) { return {{}, {GpuNote::cpu_alone(reason)}}; }

DeviceChoice named_device(const std::vector<Device>& devices, const std::string& name) {
  const std::string wanted = ascii_lowercase(name);
  for (const Device& device : devices)
    if (ascii_lowercase(device.name) == wanted || (wanted == "metal" && device.kind == DeviceKind::kMetal))
      return {device};
  return cpu_alone(fmt::format("There is no device {}. See --list-devices.", name));
}

// Vulkan lists a card again that its maker's API has listed, and is slower on it. Without a bus id, it cannot
// be told from a second card of the same name.
bool is_listed_twice(const Device& device, const std::vector<Device>& devices) {
  return device.api == "Vulkan" && std::ranges::any_of(devices, [&](const Device& other) {
           return other.api != "Vulkan" &&
                  (device.bus_id.empty() || other.bus_id.empty() ? device.description == other.description
                                                                 : device.bus_id == other.bus_id);
         });
}

// Another GPU in RAM reads it no faster than the CPU does, so it is used only when it is named. NVIDIA's
// are far faster than their CPUs in prefill.
bool is_worth_using(const Device& device) {
  return device.kind == DeviceKind::kDiscrete || device.kind == DeviceKind::kMetal || device.api == "CUDA";
}

DeviceChoice best_device(const std::vector<Device>& devices) {
  std::vector<Device> gpus;
  std::ranges::copy_if(devices, std::back_inserter(gpus), [&](const Device& device) {
    return device.kind != DeviceKind::kEmulated && !is_listed_twice(device, devices);
  });
  DeviceChoice choice;
  for (const Device& device : gpus)
    if (is_worth_using(device) && (!choice.device || device.free_bytes > choice.device->free_bytes))
      choice.device = device;
  for (const Device& device : gpus)
    if (!choice.device || (is_worth_using(device) && device.name != choice.device->name))
      choice.notes.push_back({fmt::format(
          "{0} ({1}) is not used, as {2}. --device {0} chooses it.", device.name, device.description,
          choice.device ? "Quoll computes on one GPU" : "it reads RAM no faster than the CPU does")});
  if (choice.device && choice.device->api == "Vulkan" && choice.device->description.starts_with("NVIDIA"))
    choice.notes.push_back(
        {"The card is reached through Vulkan, as ggml finds no CUDA, which is faster. ./run "
         "installs that, or says how."});
  return choice;
}

}  // namespace

Hardware Hardware::of_this_machine() { return {graphics_card_maker(), is_built_with_ggml(), list_devices}; }

DeviceChoice choose_device(const GpuOptions& options, const Hardware& hardware) {
  const std::string& maker = hardware.card_maker;
  if (options.device == "none" || options.layers == 0) {
    if (maker.empty() || !options.notes.empty()) return {};
    return {{},
            {{fmt::format("The {} GPU is not used, because of {}.", maker,
                          options.layers == 0 ? "-ngl 0" : "--device none")}}};
  }
  if (options.assumed) return {options.assumed};
  std::vector<Device> devices;
  try {
    devices = hardware.list();
  } catch (const std::exception& error) {
    return cpu_alone(error.what());
  }
  if (!options.device.empty()) return named_device(devices, options.device);
  DeviceChoice choice = best_device(devices);
  if (choice.device || !choice.notes.empty()) return choice;
  if (hardware.has_ggml)
    return cpu_alone(
        fmt::format("ggml finds no GPU{}. Check the driver, and run ./run to get a ggml that suits it.",
                    maker.empty() ? "" : fmt::format(", though there is one by {}", maker)));
  if (!maker.empty())
    return cpu_alone(fmt::format(
        "This build has no ggml, which the {} GPU needs. ./run builds with it, or says what to install.",
        maker));
  if (options.layers || options.cpu_expert_layers > 0)
    return cpu_alone("This machine has no GPU that Quoll knows.");
  return {};
}

// ggml is usually built with attention kernels only for keys and values of one type. Metal sums in half
// precision for bf16.
KvTypes kv_types_on(const Device& device, KvTypes asked) {
  if (device.kind == DeviceKind::kEmulated) return asked;
  if (asked.keys != asked.values)
    return is_quantised(asked.keys) && is_quantised(asked.values) ? KvType::kQ8 : KvType::kF16;
  return device.kind == DeviceKind::kMetal && asked.keys == KvType::kBF16 ? KvType::kF16 : asked;
}

}  // namespace quoll
