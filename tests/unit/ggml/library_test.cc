#include "backend/ggml/library.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "base/error.h"

namespace quoll::ggml {
namespace {

namespace fs = std::filesystem;

TEST(BackendFolder, IsFoundFromTheLibraryWhenAnUpgradeHasMovedIt) {
  const fs::path cellar = fs::temp_directory_path() / fmt::format("quoll-cellar-{}", ::getpid());
  const fs::path built = cellar / "0.21.0/libexec", libraries = cellar / "0.21.1/lib";
  const auto install = [](const fs::path& folder) {
    create_directories(folder);
    std::ofstream(folder / "libggml-cpu-apple_m1.so").put(0);
  };
  EXPECT_THROW(backend_folder(libraries, built), Error);
  for (const fs::path& folder : {cellar / "0.21.1/bin", built, cellar / "0.21.1/libexec"}) {
    install(folder);
    EXPECT_EQ(backend_folder(libraries, built), folder);
  }
  remove_all(cellar);
}

}  // namespace
}  // namespace quoll::ggml
