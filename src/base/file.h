#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace quoll {

// A regular file, open for reading from any number of threads. It is read, not mapped, so a file
// that shrinks gives an error and never a bus fault, and its pages do not count as our memory.
class File {
 public:
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }

  // Its inode, size and times when it was opened. Writing or replacing the file changes this text.
  const std::string& stamp() const { return stamp_; }

  // Fills `out` whole, or throws.
  void read(uint64_t offset, std::span<uint8_t> out) const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  std::string stamp_;
};

// A whole text file, without the byte-order mark that some editors put first.
std::string read_text_file(const std::filesystem::path& path, uint64_t max_bytes = uint64_t{256} << 20);

}  // namespace quoll
