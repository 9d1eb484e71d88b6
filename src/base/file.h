#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

namespace quoll {

class FileDigest;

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

  // From now on read() keeps a digest. Call it before other threads read.
  void start_digest() const;

  // Tells the file's contents from any others: the digest if one is kept, or else the stamp. The digest is of
  // the whole file, so this reads what has not been read.
  std::string identity() const;

  // Fills `out` whole, or throws.
  void read(uint64_t offset, std::span<uint8_t> out) const;

  // Starts to fetch bytes that a read() will soon ask for.
  void expect(uint64_t offset, size_t count) const;

  // Reads `count` bytes without leaving them in the page cache, and returns where in `room` they lie. That
  // starts at a multiple of kBlock and has room_for(count) bytes.
  static constexpr size_t kBlock = 4096;
  static constexpr size_t room_for(size_t count) { return (count / kBlock + 2) * kBlock; }
  const uint8_t* read_uncached(uint64_t offset, size_t count, uint8_t* room) const;

  // Whether the file may have been written since it was opened. Renaming, replacing or deleting it is no
  // change.
  bool has_changed() const;
  void require_unchanged() const;

 private:
  void read_plain(uint64_t offset, std::span<uint8_t> out) const;
  std::string sample() const;

  std::filesystem::path path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  int64_t written_ = 0;                       // nanoseconds
  mutable std::atomic<int64_t> changed_ = 0;  // likewise; moves on when the file is renamed or deleted
  std::string stamp_;
  mutable std::unique_ptr<FileDigest> digest_;
  mutable std::once_flag sampled_;
  mutable std::string sample_;  // at the first has_changed()
  mutable std::once_flag reopened_;
  mutable int uncached_ = -1;
};

// For a file whose start is still on its way. Waits until so many bytes are there, and returns how many are.
using Arrival = std::function<uint64_t(uint64_t needed)>;

// A whole text file, without the byte-order mark that some editors put first.
std::string read_text_file(const std::filesystem::path& path, uint64_t max_bytes = uint64_t{256} << 20);

// The same, byte for byte.
std::string read_whole_file(const std::filesystem::path& path, uint64_t max_bytes);

}  // namespace quoll
