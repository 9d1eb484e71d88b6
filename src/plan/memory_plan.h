// The most memory that the process will take, settled before the weights are read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/available_memory.h"
#include "model/model.h"
#include "plan/memory_options.h"

namespace quoll {

// A context that a default is not cut below for the sake of the cache or of other programs.
constexpr size_t kUsefulContext = 4096;

// Nor is it cut below this for the sake of the approximate LM head, of vision or of another model. Coding
// agents need as much.
constexpr size_t kAgentContext = 32768;

struct MemoryNeeds {
  ModelCosts costs;
  size_t vocabulary = 0;
  size_t max_context = 0;
  size_t context = 0;  // at most max_context; 0: the largest that fits
  size_t parallel = 1;
  MemoryOptions memory;
  CacheOptions cache;
  KvTypes kv_type;
  size_t longest_draft = 0;         // 0 without speculation
  std::optional<ModelCosts> draft;  // of a separate draft model
  uint64_t streamed_bytes = 0;      // of experts that stay on disk; not among the costs' weights
  // Of a GPU that works in RAM, beside the context that it stores; may be empty.
  std::function<uint64_t(size_t context)> gpu_bytes;
  uint64_t vision_bytes = 0;
};

struct MemoryPart {
  const char* name;
  uint64_t bytes;
  std::string note;
};

// Where a model's parts go when it has a GPU, and what they take there.
struct GpuPlan {
  Device device;
  size_t layers = 0;
  size_t cpu_layers = 0;  // the first ones, whole
  GpuBudget budget;       // for the others
  size_t context = 0;

  uint64_t weight_bytes = 0;
  uint64_t context_bytes = 0;
  uint64_t expert_cache_bytes = 0;
  uint64_t scratch_bytes = 0;
  uint64_t available = 0;
  uint64_t vision_bytes = 0;

  uint64_t total() const {
    return weight_bytes + context_bytes + expert_cache_bytes + scratch_bytes + vision_bytes;
  }
  bool is_whole() const { return cpu_layers == 0 && budget.host_expert_layers == 0; }
  std::string placement() const;
  std::vector<MemoryPart> parts() const;
};

struct MemoryPlan {
  size_t context = 0;          // tokens
  size_t pages = 0;            // that the requests in progress may hold together
  size_t snapshot_tokens = 0;  // summed over the snapshots
  size_t queued_tokens = 0;
  KvTypes kv_type;
  uint64_t submitted_bytes = 0;         // of request_bytes, for RequestMemory
  uint64_t preparing_bytes = 0;         // of request_bytes, for rendering and compiling
  uint64_t approximate_head_bytes = 0;  // among the weights; 0 if it is left out

  uint64_t weight_bytes = 0;
  uint64_t context_bytes = 0;  // pages and DeltaNet states; the cache borrows what requests do not use
  uint64_t cache_bytes = 0;
  uint64_t scratch_bytes = 0;
  uint64_t request_bytes = 0;
  uint64_t program_bytes = 0;
  uint64_t expert_cache_bytes = 0;
  uint64_t table_cache_bytes = 0;
  uint64_t gpu_bytes = 0;  // in RAM
  uint64_t vision_bytes = 0;

  uint64_t decode_bytes = 0;    // of the weights that a decoded token reads from RAM
  uint64_t streamed_bytes = 0;  // of the experts that the cache draws on
  uint64_t table_bytes = 0;     // as in ModelCosts
  std::optional<GpuPlan> gpu;
  std::vector<GpuNote> gpu_notes;

  uint64_t draft_bytes = 0;  // the part of the context and the cache that is a draft model's

  uint64_t process_bytes = 0;  // of request_bytes and program_bytes: what all models of a process share
  bool is_retrieval = false;   // then nothing is kept between requests, and the context is that of one text

  uint64_t available = 0;
  std::string available_from;  // "under --memory-limit"

  uint64_t total() const {
    return weight_bytes + context_bytes + cache_bytes + scratch_bytes + request_bytes + program_bytes +
           expert_cache_bytes + table_cache_bytes + gpu_bytes + vision_bytes;
  }

  uint64_t own_bytes() const { return total() - process_bytes; }

  std::vector<MemoryPart> parts() const;
  std::vector<std::string> summary() const;  // lines for the log
  std::string table() const;
};

// Of an embedding or rerank model.
struct RetrievalNeeds {
  uint64_t weight_bytes = 0;
  std::function<uint64_t(size_t context)> scratch_bytes;
  size_t vocabulary = 0;
  size_t context = 0;
  bool may_shorten = false;  // the context, to make it fit
  MemoryOptions memory;
};

// The machine that these options plan for.
MachineMemory machine_of(const MemoryOptions& options);

// These throw if what was asked for does not fit, naming the largest value that does.
MemoryPlan plan_memory(const MemoryNeeds& needs, const MachineMemory& machine);
MemoryPlan plan_retrieval(const RetrievalNeeds& needs);

}  // namespace quoll
