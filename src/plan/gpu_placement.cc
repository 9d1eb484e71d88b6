#include "plan/gpu_placement.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "backend/gpu/host_share.h"
#include "backend/gpu/sizes.h"
#include "backend/layer_split.h"
#include "base/error.h"
#include "base/search.h"
#include "base/units.h"

namespace quoll {
namespace {

// An allowance for a driver's libraries and buffers in RAM.
constexpr uint64_t kDriverBytes = 512 * kMiB;

// Where RAM cannot hold all experts, so many layers read theirs from disk that the cache holds one in this
// many. Fewer layers would miss more often than that saves, and more would give the CPU work for little gain.
constexpr uint64_t kStreamedPerCached = 3;

// Counted from the model's first layer. The second may count the MTP head's too.
struct Placement {
  size_t cpu_layers, cpu_expert_layers;
};

class GpuPlanner {
 public:
  explicit GpuPlanner(const GpuNeeds& needs)
      : needs_(needs),
        options_(needs.options),
        costs_(needs.on_cpu.costs.layers),
        layers_(needs.shape.recurrent.size()),
        available_(std::min(options_.limit.value_or(UINT64_MAX),
                            needs.device.free_bytes - std::min(needs.device.free_bytes, options_.margin))) {}

  bool streams_gradually() const {
    return needs_.from_disk && needs_.device.is_in_ram() && options_.fit &&
           !needs_.on_cpu.memory.expert_cache;
  }

  // The fastest first. Memory that a card has to spare does more as a cache than by holding whole layers of
  // experts. In RAM a cache would hold its experts twice, so there layers move one by one.
  std::vector<Placement> placements() const {
    const bool routes = needs_.shape.feed_forward.experts > 0;
    const size_t all = routes ? layers_ + 1 : 0;
    const size_t first = layers_ - std::min(layers_, options_.layers.value_or(layers_));
    const size_t asked =
        needs_.from_disk && !streams_gradually() ? all : std::min(all, options_.cpu_expert_layers);
    std::vector<Placement> list = {{first, asked}};
    if (!options_.fit) return list;
    for (size_t experts = asked + 1; experts <= all; ++experts)
      if (experts == all || needs_.device.is_in_ram()) list.push_back({first, experts});
    for (size_t layers = first + 1; layers < layers_; ++layers) list.push_back({layers, all});
    return list;
  }

  GpuPlan at(Placement placement, size_t context) const {
    const size_t parallel = needs_.on_cpu.parallel;
    const ModelShape shape = split_shape(needs_.shape, placement.cpu_layers).second;
    GpuPlan plan{.device = needs_.device,
                 .layers = layers_,
                 .cpu_layers = placement.cpu_layers,
                 .context = context,
                 .available = available_,
                 .vision_bytes = needs_.vision_bytes};
    plan.budget = {.pages = ceil_div(context, kPageTokens) + parallel,
                   .sequences = parallel,
                   .host_expert_layers =
                       std::max(placement.cpu_expert_layers, placement.cpu_layers) - placement.cpu_layers};
    for (size_t i = placement.cpu_layers; i <= layers_; ++i)
      plan.weight_bytes +=
          costs_[i].on_gpu.dense + (i < placement.cpu_expert_layers ? 0 : costs_[i].on_gpu.routed);
    plan.weight_bytes += plan.weight_bytes / 1000 + kMiB;  // with their alignment
    const StateSizes sizes = gpu_state_sizes(shape);
    plan.context_bytes = plan.budget.pages * sizes.page_bytes + parallel * sizes.recurrent_bytes;
    plan.scratch_bytes = GpuScratch(shape, plan.budget, needs_.device).on_device();
    if (needs_.device.is_in_ram()) add_cache(plan, options_.expert_cache.value_or(0));
    return plan;
  }

  // 0 if not even a page fits.
  size_t largest_context(Placement placement, uint64_t budget) const {
    const size_t max = needs_.on_cpu.max_context;
    const auto tokens = [&](size_t pages) { return std::min(max, pages * kPageTokens); };
    return tokens(largest(ceil_div(max, kPageTokens),
                          [&](size_t pages) { return at(placement, tokens(pages)).total() <= budget; }));
  }

  size_t min_context() const {
    const MemoryNeeds& asked = needs_.on_cpu;
    return asked.context > 0 ? asked.context
                             : std::min(options_.fit ? options_.min_context : 1, asked.max_context);
  }

  bool fits(Placement placement) const { return at(placement, min_context()).total() <= available_; }

  // Throws if RAM is too small for it.
  MemoryPlan plan(Placement placement, const MachineMemory& machine) const {
    MemoryNeeds needs = on_host(placement);
    const uint64_t spare = available_ - at(placement, min_context()).total();
    const bool caches = !needs_.device.is_in_ram() && slot_bytes(at(placement, 1)) > 0;
    const uint64_t for_cache = caches ? std::min(spare, options_.expert_cache.value_or(spare / 2)) : 0;
    needs.max_context = std::max(min_context(), largest_context(placement, available_ - for_cache));
    MemoryPlan plan = plan_memory(needs, machine);
    plan.gpu = at(placement, plan.context);
    if (caches)
      add_cache(*plan.gpu,
                std::min(options_.expert_cache.value_or(UINT64_MAX), available_ - plan.gpu->total()));
    return plan;
  }

  [[noreturn]] void refuse() const {
    const Placement last = placements().back();
    const std::string sizes =
        fmt::format("{} has {} available, and needs {} for {} with a context of {} tokens",
                    needs_.device.name, format_bytes(available_),
                    format_bytes(at(last, min_context()).total()), at(last, 1).placement(), min_context());
    const size_t context = largest_context(last, available_);
    throw Error(Code::kInvalidInput, "{}. {}{}.", sizes,
                options_.fit ? "Use a smaller quant" : "Use --fit on",
                context > 0 ? fmt::format(", or -c {}", context) : "");
  }

 private:
  uint64_t slot_bytes(const GpuPlan& plan) const {
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan.budget.host_expert_layers; ++i)
      bytes += costs_[plan.cpu_layers + i].on_gpu.routed / needs_.shape.feed_forward.experts;
    return bytes + bytes / 1000;
  }

  void add_cache(GpuPlan& plan, uint64_t most) const {
    if (slot_bytes(plan) == 0) return;
    plan.budget.expert_slots = std::min<size_t>(most / slot_bytes(plan), needs_.shape.feed_forward.experts);
    plan.expert_cache_bytes = plan.budget.expert_slots * slot_bytes(plan);
  }

  // Of the weights that a decoded token reads, those in RAM. A card's cache of experts is not counted on.
  uint64_t read_from_ram(Placement placement) const {
    const auto& experts = needs_.shape.feed_forward;
    const bool is_all = needs_.device.is_in_ram();
    uint64_t bytes = is_all ? needs_.on_cpu.costs.head_bytes : 0;
    for (size_t i = 0; i < layers_; ++i) {
      bytes += is_all || i < placement.cpu_layers ? costs_[i].held.dense : costs_[i].on_host;
      if (experts.experts > 0 && (is_all || i < std::max(placement.cpu_layers, placement.cpu_expert_layers)))
        bytes += costs_[i].held.routed * experts.experts_used / experts.experts;
    }
    return bytes;
  }

  MemoryNeeds on_host(Placement placement) const {
    MemoryNeeds needs = needs_.on_cpu;
    ModelCosts& costs = needs.costs;
    const GpuPlan gpu = at(placement, 1);
    costs.approximate_head_bytes = 0;
    costs.bytes_per_token = read_from_ram(placement);
    costs.weight_bytes = placement.cpu_layers > 0 ? costs.embedding_bytes : 0;
    for (size_t i = 0; i <= layers_; ++i)
      costs.weight_bytes += i < placement.cpu_layers ? costs_[i].held.dense : costs_[i].on_host;
    for (size_t i = 0; i < std::max(placement.cpu_layers, placement.cpu_expert_layers); ++i)
      (needs_.from_disk ? needs.streamed_bytes : costs.weight_bytes) += costs_[i].held.routed;

    const auto [first, rest] = split_shape(needs_.shape, placement.cpu_layers);
    costs.kv_bytes_per_token = costs.recurrent_bytes = costs.replay_bytes = 0;
    for (const StateSizes& sizes :
         {cpu_state_sizes(first), cpu_state_sizes(host_share(rest)), gpu_state_sizes(rest)}) {
      costs.kv_bytes_per_token += sizes.page_bytes / kPageTokens;
      costs.recurrent_bytes += sizes.recurrent_bytes;
      costs.replay_bytes += kReplayRows * sizes.replay_bytes_per_row;
    }
    costs.scratch_bytes *= (placement.cpu_layers > 0 ? 1 : 0) + (gpu.budget.host_expert_layers > 0 ? 1 : 0) +
                           (attends_on_host(rest.attention) ? 1 : 0);
    costs.scratch_bytes += GpuScratch(rest, gpu.budget, needs_.device).on_host + kDriverBytes;
    if (needs_.device.is_in_ram())
      needs.gpu_bytes = [this, placement](size_t context) {
        const GpuPlan plan = at(placement, context);
        return plan.total() - plan.context_bytes;
      };
    return needs;
  }

  const GpuNeeds& needs_;
  const GpuOptions& options_;
  const std::vector<LayerCosts>& costs_;
  size_t layers_;
  uint64_t available_;
};

std::optional<MemoryPlan> try_to_plan(const GpuNeeds& needs, const MachineMemory& machine) {
  try {
    return plan_with_gpu(needs, machine);
  } catch (const Error&) {
    return std::nullopt;
  }
}

// The longest, in whole pages and below `limit`, whose placement is `good`; 0 if there is none.
template <class Good>
size_t longest_context(GpuNeeds needs, size_t limit, const MachineMemory& machine, const Good& good) {
  return kPageTokens * largest((std::max<size_t>(limit, 1) - 1) / kPageTokens, [&](size_t pages) {
           needs.on_cpu.context = pages * kPageTokens;
           const std::optional<MemoryPlan> other = try_to_plan(needs, machine);
           return other && good(*other->gpu);
         });
}

// The flags that alone give this placement; empty if memory has decided it.
std::string deciding_flags(const GpuNeeds& needs, const GpuPlan& plan) {
  GpuNeeds asked = needs;
  asked.from_disk = needs.on_cpu.memory.expert_cache.has_value();
  const GpuPlanner planner(asked);
  const GpuPlan first = planner.at(planner.placements().front(), plan.context);
  if (first.cpu_layers != plan.cpu_layers ||
      first.budget.host_expert_layers != plan.budget.host_expert_layers)
    return "";
  std::vector<std::string_view> flags;
  if (plan.cpu_layers > 0) flags.emplace_back("-ngl");
  if (plan.budget.host_expert_layers > 0)
    flags.emplace_back(asked.from_disk ? "--expert-cache" : "--cpu-moe, --n-cpu-moe or -ot");
  return fmt::format("{}", fmt::join(flags, " and "));
}

std::string shortage_of(const GpuNeeds& needs, const MemoryPlan& plan, const MachineMemory& machine) {
  const GpuPlan& gpu = *plan.gpu;
  if (plan.streamed_bytes > 0 && !needs.on_cpu.memory.expert_cache)
    return fmt::format("RAM is short: {} are available {}{}", format_bytes(plan.available),
                       plan.available_from,
                       machine.idle < machine.total && !needs.on_cpu.memory.limit
                           ? " beside other programs, which --memory-limit would disregard"
                           : "");
  return fmt::format("the whole would take {} of it, and {} are available {}",
                     format_bytes(GpuPlanner(needs).at({}, gpu.context).total()), format_bytes(gpu.available),
                     needs.options.limit == gpu.available ? "under --gpu-memory" : "beside --fit-target");
}

std::string remedy_for(const GpuNeeds& needs, const MemoryPlan& plan, const MachineMemory& machine) {
  if (const size_t context = longest_context(needs, plan.context, machine, std::mem_fn(&GpuPlan::is_whole));
      context >= kUsefulContext)
    return fmt::format("With -c {} it holds the whole model.", context);
  if (plan.gpu->cpu_layers > 0)
    if (const size_t context = longest_context(needs, plan.context, machine,
                                               [](const GpuPlan& gpu) { return gpu.cpu_layers == 0; });
        context >= kUsefulContext)
      return fmt::format("With -c {} it holds all layers.", context);
  const auto weights_at = [&](size_t context) {
    GpuNeeds other = needs;
    other.from_disk = plan.streamed_bytes > 0;
    other.on_cpu.context = context;
    const std::optional<MemoryPlan> tried = try_to_plan(other, machine);
    return tried ? tried->gpu->weight_bytes : 0;
  };
  if (weights_at(std::min(plan.context, kUsefulContext)) <= weights_at(plan.context))
    return "It may hold more of a smaller quant.";
  return fmt::format("It holds more with a smaller quant{}, or a smaller -c.",
                     is_quantised(plan.kv_type.keys) ? "" : ", with -ctk q8_0 -ctv q8_0");
}

// What raising macOS's limit on the GPU's memory would gain; empty if nothing.
std::string wired_limit_advice(const GpuNeeds& needs, const MemoryPlan& plan, const MachineMemory& machine) {
  if (plan.gpu->device.kind != DeviceKind::kMetal || needs.options.limit) return "";
  GpuNeeds raised = needs;
  raised.device.free_bytes = machine.total;
  if (plan.gpu->is_whole()) raised.on_cpu.context = 0;
  const std::optional<MemoryPlan> better = try_to_plan(raised, machine);
  if (!better || better->gpu->total() <= plan.gpu->available) return "";
  return fmt::format(
      "macOS limits the GPU's memory. After `sudo sysctl iogpu.wired_limit_mb={}` it would hold {}, with a "
      "context of {} tokens.",
      round_up(ceil_div(better->gpu->total() + needs.options.margin, kMiB), 256), better->gpu->placement(),
      better->context);
}

}  // namespace

size_t GpuOptions::cpu_expert_layers_of(size_t model_layers) const {
  const auto shares = std::span(cpu_expert_shares).first(std::min(model_layers, cpu_expert_shares.size()));
  const auto whole = static_cast<size_t>(std::ceil(std::accumulate(shares.begin(), shares.end(), -1e-6)));
  return whole == model_layers ? SIZE_MAX : std::max(cpu_expert_layers, whole);  // all: the MTP head's too
}

// Moving more than the GPU's own memory demands frees no RAM, unless it goes to the disk.
MemoryPlan plan_with_gpu(const GpuNeeds& needs, const MachineMemory& machine) {
  const GpuPlanner planner(needs);
  for (const Placement placement : planner.placements()) {
    if (!planner.fits(placement)) continue;
    if (!planner.streams_gradually() || placement.cpu_expert_layers > needs.shape.recurrent.size())
      return planner.plan(placement, machine);
    try {
      MemoryPlan plan = planner.plan(placement, machine);
      if (plan.expert_cache_bytes * kStreamedPerCached >= plan.streamed_bytes &&
          plan.context >= std::min(planner.min_context(), kAgentContext))
        return plan;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another layer's experts go to the disk
    }
  }
  planner.refuse();
}

std::pair<size_t, MemoryPlan> plan_best_variant(std::span<const GpuNeeds> variants,
                                                const MachineMemory& machine) {
  std::optional<std::pair<size_t, MemoryPlan>> best;
  const auto rank = [&](const MemoryPlan& plan) {
    return std::pair(plan.context < std::min(GpuPlanner(variants[0]).min_context(), kAgentContext) &&
                         plan.streamed_bytes == 0,
                     plan.gpu->cpu_layers);
  };
  for (size_t i = 0; i < variants.size(); ++i)
    if (auto plan = try_to_plan(variants[i], machine); plan && (!best || rank(*plan) < rank(best->second)))
      best = {i, std::move(*plan)};
  return best ? *best : std::pair(variants.size() - 1, plan_with_gpu(variants.back(), machine));
}

size_t longest_gpu_context(const GpuNeeds& needs, size_t limit, const MachineMemory& machine) {
  return longest_context(needs, limit, machine, [](const GpuPlan& /*any*/) { return true; });
}

std::vector<GpuNote> explain_placement(const GpuNeeds& needs, const MemoryPlan& plan,
                                       const MachineMemory& machine) {
  const GpuPlan& gpu = *plan.gpu;
  std::vector<GpuNote> notes;
  if (!gpu.is_whole()) {
    const std::string flags = deciding_flags(needs, gpu);
    notes.push_back({flags.empty()
                         ? fmt::format("The GPU holds {}, as {}. {}", gpu.placement(),
                                       shortage_of(needs, plan, machine), remedy_for(needs, plan, machine))
                         : fmt::format("The GPU holds {}, because of {}.", gpu.placement(), flags)});
  }
  if (std::string advice = wired_limit_advice(needs, plan, machine); !advice.empty())
    notes.push_back({std::move(advice)});
  return notes;
}

}  // namespace quoll
