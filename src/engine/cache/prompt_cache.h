#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <list>
#include <memory>
#include <optional>
#include <span>

#include "base/token.h"
#include "engine/cache/checkpoints.h"
#include "engine/cache/snapshot.h"
#include "engine/status.h"
#include "model/model.h"

namespace quoll {

class DiskCache;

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

// Snapshots of earlier requests, so that a prompt which starts with the same tokens need not compute
// them again. It evicts whenever the model needs the memory. For the model's thread only, unless noted.
class PromptCache {
 public:
  // `disk` may be null.
  PromptCache(Model& model, const CacheLimits& limits, std::unique_ptr<DiskCache> disk);
  ~PromptCache();

  Model& model() const { return model_; }

  // Any thread may call this, before it submits a request.
  void refresh();

  // Starts to read the longest start of `prompt` that the disk has, for keep(). The result is not
  // valid() if memory has as much.
  std::future<std::optional<Sequence>> fetch(std::span<const Token> prompt);

  // The longest start of `prompt` that memory has. It is never all of it, since the last token must be
  // computed for its logits. Adds a checkpoint where the prompt parts from earlier ones.
  Sequence resume(std::span<const Token> prompt, CheckpointPositions& checkpoints);

  // `tokens` starts with those that `sequence` has computed. Returns whether the snapshot is new.
  bool keep(std::span<const Token> tokens, const Sequence& sequence, Priority priority, const Origin& origin);

  // Drops the snapshot of exactly these tokens, if it is spare.
  void forget(std::span<const Token> tokens);

  // Gives all of its memory back to the system.
  void clear();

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
    size_t usable = 0;  // of those, how many its sequence can be brought to
  };

  std::vector<Match> match(std::span<const Token> tokens);
  Entries::iterator find(std::span<const Token> tokens);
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
