#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace quoll {

struct MemoryOptions {
  std::optional<uint64_t> limit;  // bytes for the whole process; none: what the machine offers
  // Bytes that the server may hold for requests being read, parsed, queued and answered. The plan
  // sets them aside, and the server keeps within them.
  uint64_t request_bytes = uint64_t{256} << 20;
};

struct CacheOptions {
  std::optional<uint64_t> ram_bytes;  // beyond the context's own memory; none: from what is left
  bool fills_memory = false;          // without ram_bytes, all that is left
  uint64_t disk_bytes = uint64_t{16} << 30;
  std::filesystem::path folder;  // of the disk tier; empty: none is kept
};

}  // namespace quoll
