// The software that this process consists of.
#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace quoll {

// With links followed.
std::filesystem::path program_path();

// The paths of the shared libraries that are loaded now.
std::set<std::string> loaded_libraries();

// Changes with each update of the kernel, and so of macOS.
std::string system_version();

// A line that changes when the file is replaced. macOS's own libraries have no files, and give only the path.
std::string file_stamp(const std::filesystem::path& path);

}  // namespace quoll
