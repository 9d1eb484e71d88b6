#include "base/process.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <climits>

#ifdef __APPLE__
#include <mach-o/dyld.h>
#else
#include <link.h>
#endif

namespace quoll {

#ifdef __APPLE__

std::filesystem::path program_path() {
  char path[PATH_MAX] = {};
  uint32_t size = sizeof path;
  ::_NSGetExecutablePath(path, &size);
  return std::filesystem::weakly_canonical(path);
}

std::set<std::string> loaded_libraries() {
  std::set<std::string> paths;
  for (uint32_t i = 0; const char* path = ::_dyld_get_image_name(i); ++i) paths.insert(path);
  return paths;
}

#else

std::filesystem::path program_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::set<std::string> loaded_libraries() {
  std::set<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* found) {
        static_cast<std::set<std::string>*>(found)->insert(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

#endif

std::string system_version() {
  utsname system{};
  ::uname(&system);
  return fmt::format("{} {}\n", +system.release, +system.version);
}

std::string file_stamp(const std::filesystem::path& path) {
  struct stat status = {};
  ::stat(path.c_str(), &status);
  return fmt::format("{} {} {} {}\n", path.string(), status.st_ino, status.st_size, status.st_mtime);
}

}  // namespace quoll
