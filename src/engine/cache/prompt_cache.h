#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "base/token.h"
#include "engine/cache/checkpoints.h"
#include "engine/cache/snapshot.h"
#include "engine/status.h"
#include "model/model.h"

namespace quoll {

class DiskCache;
struct DiskRead;

struct CacheLimits {
  uint64_t bytes = UINT64_MAX;  // of every sequence: the cache has what requests in progress do not need
  size_t snapshots = 256;
  size_t tokens = size_t{1} << 23;  // summed over the snapshots
};

// The request that a snapshot comes from.
struct Origin {
  uint64_t request = 0;
  size_t prompt_length = 0;
};

// The state of PromptCache::prefetch() for one prompt. Destroying it cancels the read.
struct Prefetch {
  std::shared_ptr<const DiskRead> read;
  size_t failures = 0;
};

// Snapshots of earlier requests, so that a prompt which starts with the same tokens need not compute
// them again. It evicts whenever the model needs the memory. For the model's thread only, unless noted.
class PromptCache {
 public:
  // `disk` may be null.
  PromptCache(Model& model, const CacheLimits& limits, std::unique_ptr<DiskCache> disk);
  ~PromptCache();

  Model& model() const { return model_; }

  // Lists the disk's folder. For the thread that submits a request, never the model's.
  void refresh();

  // Brings the longest prefix of `prompt` that the disk has into memory, unless memory has as much. It never
  // waits: call it again until it returns true.
  bool prefetch(ScopedTokens prompt, const Origin& origin, Prefetch& state);

  // The longest prefix of `prompt` that memory has. It is never all of it, since the last token must be
  // computed for its logits. Adds a checkpoint where the prompt parts from earlier ones.
  Sequence resume(ScopedTokens prompt, CheckpointPositions& checkpoints);

  // `prompt` starts with the tokens that `sequence` has computed. Returns whether the snapshot is new.
  bool insert(ScopedTokens prompt, const Sequence& sequence, Priority priority, const Origin& origin);

  // Drops the snapshot of exactly these tokens, if its priority is low.
  void erase(ScopedTokens prefix);

  // Gives all of its memory back to the system.
  void clear();

  // Whether the disk's threads may hold buffers, so that a lack of them may pass.
  bool disk_is_busy() const;

  CacheStatus status() const;

  // Adds the disk's figures. Any thread may call this.
  void report_disk(CacheStatus& status) const;

 private:
  struct Entry {
    std::shared_ptr<Snapshot> snapshot;
    Origin origin;
  };
  using Entries = std::list<Entry>;

  struct Match {
    Entries::iterator entry;
    size_t common = 0;  // tokens that it shares with the prompt
    size_t usable = 0;  // how many of the shared tokens its sequence can be rewound to
  };

  std::shared_ptr<const DiskRead> start_read(ScopedTokens prompt);
  std::vector<Match> match(ScopedTokens prompt);  // with each entry of its scope
  Entries::iterator find(ScopedTokens prefix);
  void use(Entries::iterator entry, Priority priority);
  void erase(Entries::iterator entry);
  bool evict();

  Model& model_;
  const CacheLimits limits_;
  Entries entries_;  // the least recently used first
  size_t tokens_ = 0;
  std::unique_ptr<DiskCache> disk_;  // last, so that it saves the entries before they go
};

}  // namespace quoll
