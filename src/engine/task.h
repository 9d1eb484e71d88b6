#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <optional>

#include "engine/cache/checkpoints.h"
#include "engine/cache/prompt_cache.h"
#include "engine/job.h"

namespace quoll {

// A job and its dealings with the prompt cache: where it starts from, and which snapshots it leaves.
class Task {
 public:
  Task(Job submitted, CheckpointPositions checkpoints, uint64_t id, PromptCache& cache);

  Job job;

  uint64_t id() const { return origin_.request; }

  const CheckpointPositions& checkpoints() const { return checkpoints_; }

  // Whether this had better wait for `leader`, which is computing a long start that the two share. If so,
  // the leader will leave a snapshot there.
  bool follows(Task& leader) const;

  // Leaves the queue, with as much as the cache has. It is not ready while that comes from disk.
  void start();
  bool is_reading() const { return reading_.valid(); }
  void check_reading();

  // At most `room` rows. They stop at a checkpoint, unless it is among the last few.
  Segment next_segment(size_t room);

  // Before a pass over its prompt. One that may be cancelled needs a snapshot to return to.
  void before_pass(bool cancellable);

  // After Job::advance(): settles the unverified tokens, and takes the snapshots that the pass has reached.
  void after_pass();

  // Goes on from the best snapshot in memory.
  void resume();

  // Leaves what was computed to later requests, or to this one when it starts again.
  void stop();

 private:
  ScopedTokens keys() const { return {job.cache_scope(), job.keys()}; }
  bool insert(const Sequence& sequence, Priority priority);

  PromptCache& cache_;
  Origin origin_;
  CheckpointPositions checkpoints_;
  std::future<std::optional<Sequence>> reading_;
  size_t failed_reads_ = 0;
  size_t last_snapshot_ = 0;  // its position, as is the next
  size_t temporary_snapshot_ = 0;
};

}  // namespace quoll
