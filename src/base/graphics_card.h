#pragma once

#include <filesystem>
#include <string>

namespace quoll {

// The maker of a GPU that is worth computing on, as the system reports it and without loading a driver:
// "Apple", "NVIDIA", "AMD" or empty. Linux's /dev and /sys lie under `root`.
std::string graphics_card_maker(const std::filesystem::path& root = "/");

}  // namespace quoll
