#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "engine/cache/keys.h"

namespace quoll {

// One file of the cache: a full page, or the rest of a snapshot.
struct CacheFile {
  Key key{};
  size_t state_length = 0;  // 0 for a page

  std::string name() const;

  // The length in a state's name; nothing for any other name.
  static std::optional<size_t> state_length_in(std::string_view name);
};

// The files of the disk tier, as docs/memory.md describes them. Any number of threads and processes may
// use one folder: a file appears whole or not at all, never changes, and may vanish at any time. Files
// that Quoll did not name are left alone.
class CacheFolder {
 public:
  // Makes the folder if need be, or throws.
  CacheFolder(std::filesystem::path path, uint64_t limit);

  const std::filesystem::path& path() const { return path_; }

  // Of this version's files.
  std::vector<std::string> names() const;

  // Throws if the file cannot be written, and leaves nothing behind.
  void write(const CacheFile& file, std::span<const std::shared_ptr<Buffer>> parts) const;

  // Returns false if there is no such file. One that is damaged is removed, and then this throws.
  bool read(const CacheFile& file, std::span<const std::shared_ptr<Buffer>> parts) const;

  // Makes a file the last to be removed, and returns false if there is none.
  bool touch(const CacheFile& file) const;

  // Makes it one of the first.
  void demote(const CacheFile& file) const;

  struct Space {
    uint64_t used = 0;
    uint64_t limit = 0;  // lower than asked for if the disk is nearly full
  };

  // Removes older versions' files, what killed writers left, and then the least recently used files
  // until `incoming` more bytes fit. Removes none of those if `incoming` alone exceeds the limit.
  Space trim(uint64_t incoming) const;

  // The size of a file with that many bytes of buffers.
  static uint64_t file_bytes(uint64_t payload);

 private:
  std::filesystem::path path_;
  uint64_t limit_;
};

}  // namespace quoll
