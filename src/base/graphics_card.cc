#include "base/graphics_card.h"

#include <cstdint>
#include <fstream>

namespace quoll {

std::string graphics_card_maker([[maybe_unused]] const std::filesystem::path& root) {
#if defined(__APPLE__) && defined(__aarch64__)
  return "Apple";
#else
  std::error_code unreadable;
  for (const char* sign : {"dev/nvidiactl", "usr/lib/wsl/lib/libcuda.so.1"})
    if (exists(root / sign, unreadable)) return "NVIDIA";
  constexpr uint64_t kMaxIntegratedBytes = uint64_t{2} << 30;  // of RAM, which AMD's report as their own
  for (const auto& card : std::filesystem::directory_iterator(root / "sys/class/drm", unreadable))
    if (uint64_t bytes = 0;
        std::ifstream(card.path() / "device/mem_info_vram_total") >> bytes && bytes > kMaxIntegratedBytes)
      return "AMD";
  return "";
#endif
}

}  // namespace quoll
