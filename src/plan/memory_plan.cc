#include "plan/memory_plan.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/search.h"
#include "base/units.h"

namespace quoll {
namespace {

// Allowances for what lives on the heap. docs/memory.md lists them.
constexpr uint64_t kProgramBytes = 64 * kMiB;  // code, libraries, stacks and the template
constexpr uint64_t kBytesPerWord = 512;        // of the vocabulary: the tokenizer and the grammars' tables
constexpr uint64_t kSlotBytes = 18 * kMiB;     // mostly the tables that a grammar's matcher may build
constexpr uint64_t kSlotBytesPerWord = 48;     // a sampler's candidates and a grammar's masks

constexpr uint64_t kDraftBytesPerWord = 20;   // a drafter's copy of the sampler
constexpr uint64_t kDraftBytesPerToken = 16;  // its copy of the text, and the lookup's index

// Beyond those of the requests: one that is being copied, and one that the disk's writer still holds.
constexpr size_t kExtraBuffers = 2;

constexpr uint64_t kMinDefaultCache = 256 * kMiB;
constexpr uint64_t kMaxDefaultCache = 8192 * kMiB;

// Enough to keep a few conversations of the full length.
uint64_t default_cache(const MemoryNeeds& needs, size_t context) {
  if (needs.cache.fills_memory) return UINT64_MAX;
  return std::clamp<uint64_t>(4 * context * needs.costs.kv_bytes_per_token, kMinDefaultCache,
                              kMaxDefaultCache);
}

uint64_t index_bytes(const MemoryPlan& plan) {
  return sizeof(Token) * plan.snapshot_tokens +
         sizeof(std::shared_ptr<Buffer>) * plan.snapshot_tokens / kPageTokens;
}

uint64_t page_footprint(const ModelCosts& costs) {
  return BufferPool::footprint(costs.kv_bytes_per_token * kPageTokens);
}

// A draft model keeps two sequences for each request: with its draft tokens and without. It gets a share of
// the cache that holds the same prompts as the model's share.
void add_draft_model(const MemoryNeeds& needs, const ModelCosts& draft, MemoryPlan& plan) {
  const uint64_t context =
      (plan.pages + 2 * needs.parallel + kExtraBuffers) * page_footprint(draft) +
      (2 * needs.parallel + kExtraBuffers) * BufferPool::footprint(draft.recurrent_bytes);
  const auto typical = [](const ModelCosts& costs) {
    return static_cast<double>(kUsefulContext * costs.kv_bytes_per_token + costs.recurrent_bytes);
  };
  const double share = typical(draft) / (typical(draft) + typical(needs.costs));
  plan.draft_bytes = context + static_cast<uint64_t>(share * static_cast<double>(plan.cache_bytes));
  plan.weight_bytes += draft.weight_bytes + draft.weight_bytes / 1000;
  plan.context_bytes += context;
  plan.scratch_bytes += draft.scratch_bytes;
  plan.program_bytes += index_bytes(plan);
}

// What the process takes whatever it serves.
MemoryPlan empty_plan(const MemoryOptions& memory) {
  MemoryPlan plan{
      .request_bytes = memory.body_bytes() + memory.request_bytes + memory.stored_response_bytes(),
      .program_bytes = kProgramBytes};
  plan.process_bytes = plan.total();
  return plan;
}

MemoryPlan plan_for(const MemoryNeeds& needs, size_t context, uint64_t cache_bytes) {
  const ModelCosts& costs = needs.costs;
  MemoryPlan plan = empty_plan(needs.memory);
  plan.context = context;
  plan.cache_bytes = cache_bytes;
  const size_t tokens = round_up(context, kPageTokens);
  plan.pages = tokens / kPageTokens + needs.parallel - 1;  // each request ends in part of one
  plan.snapshot_tokens = std::max<size_t>(32 * tokens, cache_bytes / 1024);
  plan.queued_tokens = std::max(16 * tokens, size_t{1} << 22);

  plan.approximate_head_bytes = costs.approximate_head_bytes;
  plan.vision_bytes = needs.vision_bytes;
  plan.decode_bytes = costs.bytes_per_token;
  plan.weight_bytes = costs.weight_bytes + costs.weight_bytes / 1000;  // with their alignment and index
  plan.context_bytes =
      (plan.pages + kExtraBuffers) * page_footprint(costs) +
      (needs.parallel + kExtraBuffers) * BufferPool::footprint(costs.recurrent_bytes) +
      needs.parallel * BufferPool::footprint(costs.replay_bytes *
                                             ceil_div(std::max<size_t>(needs.longest_draft, 1), kReplayRows));
  plan.scratch_bytes =
      costs.scratch_bytes + needs.parallel * (kSlotBytes + kSlotBytesPerWord * needs.vocabulary);
  plan.submitted_bytes = needs.memory.request_bytes / 2;
  plan.preparing_bytes = needs.memory.request_bytes / 8 * 3;
  // A vector may hold twice what it needs. Requests that share pages may each fill the context.
  const size_t active_tokens = needs.parallel * tokens;
  plan.request_bytes +=
      plan.preparing_bytes + plan.submitted_bytes + sizeof(Token) * (plan.queued_tokens + 2 * active_tokens);
  plan.program_bytes += kBytesPerWord * needs.vocabulary + index_bytes(plan);
  if (needs.longest_draft > 0) {
    plan.scratch_bytes += needs.parallel * kDraftBytesPerWord * needs.vocabulary;
    plan.request_bytes += kDraftBytesPerToken * active_tokens;
  }
  if (needs.streamed_bytes > 0) {
    plan.streamed_bytes = needs.streamed_bytes;
    plan.expert_cache_bytes = std::min(needs.memory.expert_cache.value_or(0), needs.streamed_bytes);
  }
  plan.table_bytes = costs.table_bytes;
  plan.table_cache_bytes = costs.table_cache_bytes;
  if (needs.gpu_bytes) plan.gpu_bytes = needs.gpu_bytes(context);
  if (needs.draft) add_draft_model(needs, *needs.draft, plan);
  return plan;
}

struct MemoryRoom {
  MemoryRoom(const MemoryOptions& memory, const MachineMemory& machine) {
    if (memory.limit && *memory.limit <= machine.total) {
      available = comfortable = *memory.limit;
      available_from = "under --memory-limit";
    } else {
      // What is free varies from one start to the next, so defaults and advice stay clear of it.
      available = memory.limit ? machine.total : machine.available;
      comfortable = available - std::min(available / 16, 1024 * kMiB);
      available_from = memory.assumed_ram     ? "on that machine"
                       : machine.under_ulimit ? "under ulimit -v"
                       : machine.in_container ? "in this container"
                                              : "on this machine";
    }
    const uint64_t taken = memory.taken;
    for (uint64_t* room : {&available, &comfortable}) *room -= std::min(*room, taken);
    if (taken > 0) available_from += fmt::format(" beside {} for others", format_bytes(taken));
  }

  std::string text() const {
    return fmt::format("{} are available {}", format_bytes(available), available_from);
  }

  uint64_t available = 0;
  uint64_t comfortable = 0;
  std::string available_from;
};

class Planner {
 public:
  Planner(const MemoryNeeds& needs, const MachineMemory& machine)
      : needs_(needs), room_(needs.memory, machine) {}

  MemoryPlan plan() const {
    const size_t context = needs_.context > 0        ? needs_.context
                           : experts_take_the_rest() ? modest_context()
                                                     : default_context();
    const uint64_t room = largest_cache(context, room_.comfortable);
    const uint64_t cache = needs_.cache.ram_bytes.value_or(
        experts_take_the_rest() ? std::min(kMinDefaultCache, room / 8)
                                : std::min(default_cache(needs_, context), room));
    if (context == 0 || cache > room_.available || plan_for(needs_, context, cache).total() > room_.available)
      refuse();
    MemoryPlan plan = plan_for(needs_, context, cache);
    if (experts_take_the_rest())
      plan.expert_cache_bytes =
          std::min(plan.streamed_bytes, room_.comfortable - std::min(room_.comfortable, plan.total()));
    plan.available = room_.available;
    plan.available_from = room_.available_from;
    plan.kv_type = needs_.kv_type;
    return plan;
  }

  // Whether that context fits, with the cache that was asked for.
  bool holds(size_t context) const {
    const uint64_t cache = needs_.cache.ram_bytes.value_or(0);
    if (needs_.context == 0) return default_context() >= context;
    return cache <= room_.comfortable && plan_for(needs_, context, cache).total() <= room_.comfortable;
  }

 private:
  bool experts_take_the_rest() const { return needs_.streamed_bytes > 0 && !needs_.memory.expert_cache; }

  // Enough for a coding agent, if that leaves the experts three quarters of what is spare.
  size_t modest_context() const {
    const size_t quarter =
        largest_context(0, room_.comfortable - largest_cache(1, room_.comfortable) / 4 * 3);
    return std::min(default_context(), std::clamp(quarter, kUsefulContext, kAgentContext));
  }

  // In whole pages, or the model's own limit.
  size_t largest_context(uint64_t cache, uint64_t budget) const {
    const auto tokens = [&](size_t pages) { return std::min(pages * kPageTokens, needs_.max_context); };
    return tokens(largest(ceil_div(needs_.max_context, kPageTokens), [&](size_t pages) {
      return cache <= budget && plan_for(needs_, tokens(pages), cache).total() <= budget;
    }));
  }

  // In whole MiB.
  uint64_t largest_cache(size_t context, uint64_t budget) const {
    return kMiB * largest(budget / kMiB, [&](uint64_t count) {
             return plan_for(needs_, context, count * kMiB).total() <= budget;
           });
  }

  size_t advised_context(uint64_t cache) const {
    return std::max(largest_context(cache, room_.comfortable),
                    std::min(kUsefulContext, largest_context(cache, room_.available)));
  }

  // A full context leaves nothing for the cache to borrow, so it gets a few states of its own first.
  size_t default_context() const {
    if (needs_.cache.ram_bytes) return advised_context(*needs_.cache.ram_bytes);
    const uint64_t reserved =
        std::min(4 * needs_.costs.recurrent_bytes, largest_cache(1, room_.comfortable) / 4);
    return std::max(advised_context(reserved), std::min(kUsefulContext, advised_context(0)));
  }

  [[noreturn]] void refuse() const {
    const std::string room = room_.text();
    const size_t min_context = std::min(kPageTokens, needs_.max_context);
    if (advised_context(0) == 0 && needs_.streamed_bytes > 0 && needs_.memory.expert_cache > 0) {
      const MemoryPlan least = plan_for(needs_, std::max(needs_.context, min_context), 0);
      const uint64_t rest = least.total() - least.expert_cache_bytes;
      if (rest <= room_.comfortable)
        throw Error(Code::kInvalidInput,
                    "A cache of {} for experts does not fit: {}. The largest that fits is --expert-cache {}.",
                    format_bytes(least.expert_cache_bytes), room, (room_.comfortable - rest) / kMiB);
    }
    if (advised_context(0) == 0) {
      const MemoryPlan least = plan_for(needs_, min_context, 0);
      MemoryNeeds roomy = needs_;  // a higher limit gives requests more
      roomy.memory.request_bytes = MemoryOptions().request_bytes;
      throw Error(Code::kSystem,
                  "This model needs at least {} of memory, {} of it for the weights, and {}. Use a smaller "
                  "quant, lower --parallel or --ubatch-size, or free some memory. To go ahead regardless of "
                  "other programs, give --memory-limit {}M or more.",
                  format_bytes(least.total()), format_bytes(least.weight_bytes), room,
                  ceil_div(plan_for(roomy, min_context, 0).total() + needs_.memory.taken, kMiB));
    }
    const size_t context = std::max(needs_.context, min_context);
    const uint64_t cache = needs_.cache.ram_bytes.value_or(0);
    if (plan_for(needs_, context, 0).total() <= room_.available)
      throw Error(Code::kInvalidInput,
                  "A prompt cache of {} does not fit beside the model and a context of {} tokens: {}. The "
                  "largest that fits is --cache-ram {}.",
                  format_bytes(cache), context, room, largest_cache(context, room_.comfortable) / kMiB);
    const bool cache_fits = advised_context(cache) > 0;
    throw Error(Code::kInvalidInput,
                "With a context of {} tokens Quoll needs {}, and {}. The largest that fits is -c {}{}.",
                context, format_bytes(plan_for(needs_, context, cache).total()), room,
                advised_context(cache_fits ? cache : 0), cache_fits ? "" : " --cache-ram 0");
  }

  const MemoryNeeds& needs_;
  const MemoryRoom room_;
};

}  // namespace

MachineMemory machine_of(const MemoryOptions& options) {
  if (options.assumed_ram) return usual_memory(*options.assumed_ram);
  return options.machine ? *options.machine : machine_memory();
}

MemoryPlan plan_retrieval(const RetrievalNeeds& needs) {
  constexpr size_t kShortestContext = 2048;  // below which scratch hardly shrinks
  const MemoryRoom room(needs.memory, machine_of(needs.memory));
  MemoryPlan plan = empty_plan(needs.memory);
  plan.is_retrieval = true;
  plan.weight_bytes = needs.weight_bytes + needs.weight_bytes / 1000;
  plan.program_bytes += kBytesPerWord * needs.vocabulary;
  plan.available = room.available;
  plan.available_from = room.available_from;
  for (plan.context = needs.context;; plan.context = std::max(plan.context / 2, kShortestContext)) {
    plan.scratch_bytes = needs.scratch_bytes(plan.context);
    if (plan.total() <= room.available) return plan;
    if (!needs.may_shorten || plan.context <= kShortestContext)
      throw Error(Code::kSystem,
                  "With texts of {} tokens a model for retrieval needs {} of memory, {} of it for the "
                  "weights, and {}. Use a "
                  "smaller model, quant or -c, or free some memory.",
                  plan.context, format_bytes(plan.total()), format_bytes(plan.weight_bytes), room.text());
  }
}

MemoryPlan plan_memory(const MemoryNeeds& needs, const MachineMemory& machine) {
  const Planner planner(needs, machine);
  if (planner.holds(needs.context > 0 ? needs.context : std::min(kAgentContext, needs.max_context)))
    return planner.plan();
  MemoryNeeds lean = needs;
  ModelCosts& costs = lean.costs;
  if (costs.approximate_head_bytes > 0)
    costs.bytes_per_token += costs.head_bytes - costs.approximate_head_bytes;
  costs.weight_bytes -= std::exchange(costs.approximate_head_bytes, 0);
  return Planner(lean, machine).plan();
}

}  // namespace quoll
