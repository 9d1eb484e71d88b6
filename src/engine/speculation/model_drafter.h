#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/cache/prompt_cache.h"
#include "engine/speculation/drafter.h"
#include "model/model.h"

namespace quoll {

// Drafts with a second, smaller model, which has a prompt cache of its own.
class ModelDrafter : public Drafter {
 public:
  // What such a model needs to draft for `parallel` jobs.
  static ModelOptions model_options(ModelOptions options, size_t parallel);

  // `disk` may be null.
  ModelDrafter(std::unique_ptr<Model> model, const CacheLimits& limits, std::unique_ptr<DiskCache> disk);

  void refresh() override { cache_.refresh(); }
  void start(const Job& job, const CheckpointPositions& checkpoints) override;
  void stop(const Job& job) override;
  size_t backlog(const Job& job) override;
  void catch_up(const Job& job, size_t most) override;
  std::span<const Logits> draft_logits(std::span<const Draft> drafts) override;

 private:
  // The draft model's view of one job.
  struct DraftState {
    Origin origin;
    CheckpointPositions checkpoints;
    std::optional<Prefetch> prefetch;  // until the sequence has been resumed
    Sequence sequence;
    std::vector<Token> drafted;  // the last tokens of the sequence, which may prove wrong
    Sequence before_drafts;      // only if DeltaNet's state keeps the sequence from being cut back
    std::vector<Row> rows;
  };

  bool resume(const Job& job, DraftState& state);  // false while the disk is being read
  void insert(const Job& job, const DraftState& state, Priority priority);
  static void drop_rejected_drafts(const Job& job, DraftState& state);
  const Outputs& forward(std::span<DraftState* const> states);

  std::unique_ptr<Model> model_;
  PromptCache cache_;
  std::unordered_map<const Job*, DraftState> states_;
  uint64_t started_ = 0;
};

}  // namespace quoll
