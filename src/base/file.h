#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <mutex>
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

  // Reads `count` bytes without leaving them in the page cache, and returns where in `room` they lie. That
  // starts at a multiple of kBlock and has room_for(count) bytes.
  static constexpr size_t kBlock = 4096;
  static constexpr size_t room_for(size_t count) { return (count / kBlock + 2) * kBlock; }
  const uint8_t* read_uncached(uint64_t offset, size_t count, uint8_t* room) const;

  // Throws if the file has been written since it was opened. Renaming, replacing or deleting it does no harm.
  void require_unchanged() const;

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  std::timespec written_{};
  std::string stamp_;
  mutable std::once_flag reopened_;
  mutable int uncached_ = -1;
};

// A whole text file, without the byte-order mark that some editors put first.
std::string read_text_file(const std::filesystem::path& path, uint64_t max_bytes = uint64_t{256} << 20);

// The same, byte for byte.
std::string read_whole_file(const std::filesystem::path& path, uint64_t max_bytes);

}  // namespace quoll
