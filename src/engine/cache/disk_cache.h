#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <thread>
#include <unordered_set>

#include "engine/cache/folder.h"
#include "engine/cache/keys.h"
#include "engine/cache/snapshot.h"
#include "engine/status.h"

namespace quoll {

// Snapshots on disk. Other threads do the reading and writing, so that the model never waits for them.
class DiskCache {
 public:
  // `model` is from model_key(). Throws if the folder cannot be made.
  DiskCache(const std::filesystem::path& folder, uint64_t limit, const Key& model);

  // Finishes the writes that are queued, within a time limit.
  ~DiskCache();

  // Looks at what the folder holds now, other servers' files included. Any thread may call this.
  void refresh();

  // The length of the longest saved prefix of `prompt` that is longer than `beyond`, or 0.
  size_t find(ScopedTokens prompt, size_t beyond) const;

  // Fills `sequence`, but for its first `known_pages`, with what was saved for `prefix`. The result
  // is nothing if that failed. It must not outlive this.
  std::future<std::optional<Sequence>> read(ScopedTokens prefix, Sequence sequence, size_t known_pages);

  // Brings the disk in line with the snapshot's priority, later, unless it has been evicted by then.
  void save(const std::shared_ptr<Snapshot>& snapshot);

  // Waits until nothing is queued.
  void flush();

  void report(CacheStatus& status) const;

 private:
  struct Index {
    std::unordered_set<std::string> names;
    std::set<size_t> state_lengths;
  };

  bool read_file(const CacheFile& file, std::span<const std::shared_ptr<Buffer>> parts);
  void write_queued();
  void write(const std::weak_ptr<Snapshot>& snapshot);
  void write_file(const CacheFile& file, std::span<const std::shared_ptr<Buffer>> parts);

  const CacheFolder folder_;
  const uint64_t limit_;
  const Key model_;
  std::atomic<uint64_t> used_ = 0, reads_ = 0, writes_ = 0, errors_ = 0;
  bool failing_ = false;  // the last write failed, and the log says so

  mutable std::mutex mutex_;  // guards the next four, and is never held while using the disk
  Index index_;
  std::deque<std::weak_ptr<Snapshot>> queue_;
  bool writing_ = false;
  std::optional<std::chrono::steady_clock::time_point> deadline_;  // set when stopping
  std::condition_variable changed_;

  std::thread writer_;
};

}  // namespace quoll
