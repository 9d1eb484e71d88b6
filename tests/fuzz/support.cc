#include "support.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

namespace quoll::fuzz {

void require(bool holds, std::string_view property) {
  if (holds) return;
  fmt::print(stderr, "This does not hold: {}\n", property);
  std::abort();
}

std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(input.size(), part.size() + 1));
  return part;
}

const std::filesystem::path& scratch() {
  struct Folder {
    Folder() { std::filesystem::create_directory(path); }
    ~Folder() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    std::filesystem::path path =
        std::filesystem::temp_directory_path() / fmt::format("quoll-fuzz-{}", ::getpid());
  };
  static const Folder folder;
  return folder.path;
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes << std::flush;
  require(file.good(), "the scratch folder can be written");
}

void decode(const Checkpoint& checkpoint, std::string_view name, size_t cols) {
  std::vector<size_t> shape = checkpoint.tensor(name).shape;
  if (shape.empty()) shape.push_back(1);
  shape.back() = cols;
  if (element_count(shape).value_or(0) == 0) return;  // no configuration calls for an empty matrix
  const StoredMatrix matrix = checkpoint.matrix(name, shape);
  require(matrix.values().size() == matrix.rows * matrix.cols, "a matrix has a value for each place");
}

}  // namespace quoll::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  quoll::fuzz::attempt([&] { quoll::fuzz::run({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
