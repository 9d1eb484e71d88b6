#include "plan/device_choice.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"
#include "base/graphics_card.h"

namespace quoll {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Device card(const std::string& api, size_t index, uint64_t free, const std::string& bus_id) {
  return {.name = api + std::to_string(index),
          .description = "NVIDIA GeForce RTX 3060",
          .free_bytes = free,
          .api = api,
          .bus_id = bus_id};
}

const Device kGgmlCpu = {.name = "ggml-cpu", .kind = DeviceKind::kEmulated, .free_bytes = 99};

// The device's name, and then the notes.
std::string choice_on(const Hardware& hardware, const GpuOptions& options = {}) {
  const DeviceChoice choice = choose_device(options, hardware);
  std::string text = choice.device ? choice.device->name : "CPU";
  for (const GpuNote& note : choice.notes) text += (note.is_warning ? "! " : ". ") + note.text;
  return text;
}

std::string choice_among(const std::vector<Device>& devices) {
  return choice_on({"NVIDIA", true, [&] { return devices; }});
}

TEST(DeviceChoice, ACardThatIsListedTwiceIsReachedThroughItsMakersApi) {
  for (const char* api : {"CUDA", "ROCm"})
    for (const char* bus_id : {"0000:01:00.0", ""})
      EXPECT_EQ(choice_among({card("Vulkan", 0, 12, bus_id), card(api, 0, 11, "0000:01:00.0"), kGgmlCpu}),
                api + std::string("0"));
}

TEST(DeviceChoice, OfTwoCardsTheEmptierIsTakenAndTheOtherNamed) {
  EXPECT_THAT(choice_among({card("CUDA", 0, 5, "a"), card("CUDA", 1, 9, "b"), card("Vulkan", 0, 12, "a")}),
              AllOf(testing::StartsWith("CUDA1. CUDA0"), testing::EndsWith("--device CUDA0 chooses it.")));
}

TEST(DeviceChoice, AnIntegratedGpuIsTakenOnlyOnCuda) {
  for (const std::string api : {"CUDA", "Vulkan"}) {
    Device device = card(api, 0, 12, "a");
    device.kind = DeviceKind::kIntegrated;
    EXPECT_THAT(choice_among({device}), HasSubstr(api == "CUDA" ? "CUDA0" : "--device Vulkan0 chooses it"));
    EXPECT_EQ(choice_among({device}).starts_with("CPU"), api != "CUDA");
  }
}

TEST(DeviceChoice, AnNvidiaCardOnVulkanIsToldOfCuda) {
  EXPECT_THAT(choice_among({card("Vulkan", 0, 12, "a")}),
              AllOf(HasSubstr("Vulkan0. "), HasSubstr("no CUDA")));
}

TEST(DeviceChoice, AGpuThatCannotBeUsedGetsAWarningWithTheCommand) {
  const auto warns = AllOf(HasSubstr("CPU! "), HasSubstr("./run"));
  EXPECT_THAT(choice_on({"NVIDIA", false, [] { return std::vector<Device>(); }}), warns);
  EXPECT_THAT(choice_among({kGgmlCpu}), warns);
  EXPECT_THAT(
      choice_on({"Apple", true, []() -> std::vector<Device> { throw Error(Code::kSystem, "Run ./run."); }}),
      warns);
}

TEST(DeviceChoice, AFlagThatTurnsTheGpuOffIsNamedAndLoadsNoDriver) {
  EXPECT_THAT(choice_on({"Apple", true}, {.layers = 0}),
              HasSubstr("CPU. The Apple GPU is not used, because of -ngl 0"));
  EXPECT_EQ(choice_on({"", true}, {.device = "none"}), "CPU");
}

TEST(DeviceChoice, AMachineWithoutAGpuHearsNothing) {
  EXPECT_EQ(choice_on({"", false, [] { return std::vector<Device>(); }}), "CPU");
}

TEST(DeviceChoice, MetalStoresBf16KeysAsF16) {
  EXPECT_EQ(kv_types_on({.kind = DeviceKind::kMetal}, KvType::kBF16), KvType::kF16);
  EXPECT_EQ(kv_types_on({}, KvType::kBF16), KvType::kBF16);
}

#ifndef __APPLE__
TEST(GraphicsCard, IsFoundWithoutItsDriversLibraries) {
  const auto root = std::filesystem::temp_directory_path() / fmt::format("quoll-cards-{}", ::getpid());
  const auto maker_after = [&](const std::string& name, uint64_t number) {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << number;
    return graphics_card_maker(root);
  };
  EXPECT_EQ(maker_after("sys/class/drm/card0/device/mem_info_vram_total", 512 << 20), "");
  EXPECT_EQ(maker_after("sys/class/drm/card1/device/mem_info_vram_total", uint64_t{8} << 30), "AMD");
  EXPECT_EQ(maker_after("dev/nvidiactl", 0), "NVIDIA");
  remove_all(root);
}
#endif

}  // namespace
}  // namespace quoll
