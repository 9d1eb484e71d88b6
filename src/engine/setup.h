#pragma once

#include <filesystem>

#include "engine/engine.h"
#include "engine/speculation/draft_source.h"
#include "engine/speculation/speculator.h"

namespace quoll {

// What is settled from the files' headers, before any weights are read. Throws if the model does not fit.
struct Setup {
  Setup(const std::filesystem::path& path, EngineOptions asked);

  DraftRoom draft_room() const;
  ModelOptions model_options() const;
  ModelOptions draft_model_options() const;

  EngineOptions options;  // as planned
  CpuOptions cpu;
  const Checkpoint checkpoint;
  const Config config;
  const size_t context;  // as asked for
  DraftSource drafter;
  MemoryPlan plan;

 private:
  MemoryPlan make_plan(const CpuOptions& with) const;
  void settle_codebooks();
};

// Whether any weights are of the types IQ1 to IQ3.
bool has_codebooks(const Checkpoint& checkpoint);

}  // namespace quoll
