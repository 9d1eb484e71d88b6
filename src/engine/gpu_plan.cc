#include "engine/gpu_plan.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>
#include <exception>

#include "backend/gpu/sizes.h"
#include "backend/layer_split.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"

namespace quoll {
namespace {

// An allowance for a driver's libraries and buffers in RAM.
constexpr uint64_t kDriverBytes = 512 * kMiB;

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

  // The fastest first. Memory that a card has to spare does more as a cache than by holding whole layers of
  // experts. In RAM a cache would hold its experts twice, so there layers move one by one.
  std::vector<Placement> placements() const {
    const bool routes = needs_.shape.feed_forward.experts > 0;
    const size_t all = routes ? layers_ + 1 : 0;
    const size_t first = layers_ - std::min(layers_, options_.layers.value_or(layers_));
    const size_t asked = needs_.from_disk ? all : std::min(all, options_.cpu_expert_layers);
    std::vector<Placement> list = {{first, asked}};
    if (!options_.fit) return list;
    for (size_t experts = asked + 1; experts <= all; ++experts)
      if (experts == all || needs_.device.is_in_ram()) list.push_back({first, experts});
    for (size_t layers = first + 1; layers < layers_; ++layers) list.push_back({layers, all});
    return list;
  }

  GpuPlan at(Placement placement, size_t context) const {
    const size_t parallel = needs_.on_cpu.parallel;
    const Plan shape = split_plan(needs_.shape, placement.cpu_layers).second;
    GpuPlan plan{.device = needs_.device,
                 .layers = layers_,
                 .cpu_layers = placement.cpu_layers,
                 .context = context,
                 .available = available_,
                 .vision_bytes = needs_.vision_bytes};
    plan.room = {.pages = ceil_div(context, kPageTokens) + parallel,
                 .sequences = parallel,
                 .host_expert_layers =
                     std::max(placement.cpu_expert_layers, placement.cpu_layers) - placement.cpu_layers};
    for (size_t i = placement.cpu_layers; i <= layers_; ++i)
      plan.weight_bytes +=
          costs_[i].on_gpu.dense + (i < placement.cpu_expert_layers ? 0 : costs_[i].on_gpu.routed);
    plan.weight_bytes += plan.weight_bytes / 1000 + kMiB;  // with their alignment
    const StateSizes sizes = gpu_state_sizes(shape);
    plan.context_bytes = plan.room.pages * sizes.page_bytes + parallel * sizes.recurrent_bytes;
    plan.scratch_bytes = GpuScratch(shape, plan.room).on_device();
    if (needs_.device.is_in_ram()) add_cache(plan, options_.expert_cache.value_or(0));
    return plan;
  }

  // 0 if not even a page fits.
  size_t largest_context(Placement placement, uint64_t budget) const {
    const size_t most = needs_.on_cpu.max_context;
    size_t pages = 0;
    for (size_t step = std::bit_floor(ceil_div(most, kPageTokens)); step > 0; step /= 2)
      if (at(placement, std::min(most, (pages + step) * kPageTokens)).total() <= budget) pages += step;
    return std::min(most, pages * kPageTokens);
  }

  size_t least_context() const {
    const MemoryNeeds& asked = needs_.on_cpu;
    return asked.context > 0 ? asked.context
                             : std::min(options_.fit ? options_.least_context : 1, asked.max_context);
  }

  bool fits(Placement placement) const { return at(placement, least_context()).total() <= available_; }

  // Throws if RAM is too small for it.
  MemoryPlan plan(Placement placement, const MachineMemory& machine) const {
    MemoryNeeds needs = on_host(placement);
    const uint64_t spare = available_ - at(placement, least_context()).total();
    const bool caches = !needs_.device.is_in_ram() && slot_bytes(at(placement, 1)) > 0;
    const uint64_t for_cache = caches ? std::min(spare, options_.expert_cache.value_or(spare / 2)) : 0;
    needs.max_context = std::max(least_context(), largest_context(placement, available_ - for_cache));
    MemoryPlan plan = plan_memory(needs, machine);
    plan.gpu = at(placement, plan.context);
    if (caches)
      add_cache(*plan.gpu,
                std::min(options_.expert_cache.value_or(UINT64_MAX), available_ - plan.gpu->total()));
    return plan;
  }

  [[noreturn]] void refuse() const {
    const Placement last = placements().back();
    const std::string sizes = fmt::format(
        "{} has {} available, and needs {} for {} with a context of {} tokens", needs_.device.name,
        format_bytes(available_), format_bytes(at(last, least_context()).total()), at(last, 1).placement(),
        least_context());
    const size_t context = largest_context(last, available_);
    throw Error(Code::kInvalidInput, "{}. {}{}.", sizes,
                options_.fit ? "Use a smaller quant" : "Use --fit on",
                context > 0 ? fmt::format(", or -c {}", context) : "");
  }

 private:
  uint64_t slot_bytes(const GpuPlan& plan) const {
    uint64_t bytes = 0;
    for (size_t i = 0; i < plan.room.host_expert_layers; ++i)
      bytes += costs_[plan.cpu_layers + i].on_gpu.routed / needs_.shape.feed_forward.experts;
    return bytes + bytes / 1000;
  }

  void add_cache(GpuPlan& plan, uint64_t most) const {
    if (slot_bytes(plan) == 0) return;
    plan.room.expert_slots = std::min<size_t>(most / slot_bytes(plan), needs_.shape.feed_forward.experts);
    plan.expert_cache_bytes = plan.room.expert_slots * slot_bytes(plan);
  }

  MemoryNeeds on_host(Placement placement) const {
    MemoryNeeds needs = needs_.on_cpu;
    ModelCosts& costs = needs.costs;
    const GpuPlan gpu = at(placement, 1);
    costs.cheap_head_bytes = 0;
    costs.weight_bytes = placement.cpu_layers > 0 ? costs.embedding_bytes : 0;
    for (size_t i = 0; i < placement.cpu_layers; ++i) costs.weight_bytes += costs_[i].held.dense;
    for (size_t i = 0; i < std::max(placement.cpu_layers, placement.cpu_expert_layers); ++i)
      (needs_.from_disk ? needs.streamed_bytes : costs.weight_bytes) += costs_[i].held.routed;

    const auto [first, rest] = split_plan(needs_.shape, placement.cpu_layers);
    const StateSizes a = cpu_state_sizes(first), b = gpu_state_sizes(rest);
    costs.kv_bytes_per_token = (a.page_bytes + b.page_bytes) / kPageTokens;
    costs.recurrent_bytes = a.recurrent_bytes + b.recurrent_bytes;
    costs.journal_bytes = kJournalRows * (a.journal_bytes_per_row + b.journal_bytes_per_row);
    costs.scratch_bytes *= (placement.cpu_layers > 0 ? 1 : 0) + (gpu.room.host_expert_layers > 0 ? 1 : 0);
    costs.scratch_bytes += GpuScratch(rest, gpu.room).on_host + kDriverBytes;
    if (needs_.device.is_in_ram())
      needs.gpu_bytes = [this, placement](size_t context) { return at(placement, context).total(); };
    return needs;
  }

  const GpuNeeds& needs_;
  const GpuOptions& options_;
  const std::vector<LayerCosts>& costs_;
  size_t layers_;
  uint64_t available_;
};

std::optional<Device> named_device(const std::vector<Device>& devices, const std::string& name) {
  const std::string wanted = ascii_lowercase(name);
  for (const Device& device : devices)
    if (ascii_lowercase(device.name) == wanted || (wanted == "metal" && device.kind == DeviceKind::kMetal))
      return device;
  spdlog::warn("Going on with the CPU alone, as there is no device {}. See --list-devices.", name);
  return std::nullopt;
}

}  // namespace

// Another GPU in RAM reads it no faster than the CPU does, so it is used only when it is named.
std::optional<Device> choose_device(const GpuOptions& options) {
  if (options.device == "none" || options.layers == 0) return std::nullopt;
  if (options.assumed) return options.assumed;
  std::vector<Device> devices;
  try {
    devices = list_devices();
  } catch (const std::exception& error) {
    spdlog::warn("Going on with the CPU alone. {}", error.what());
    return std::nullopt;
  }
  if (!options.device.empty()) return named_device(devices, options.device);
  std::erase_if(devices, [](const Device& device) {
    return device.kind != DeviceKind::kDiscrete && device.kind != DeviceKind::kMetal;
  });
  if (!devices.empty()) return std::ranges::max(devices, {}, &Device::free_bytes);
  if (options.layers || options.cpu_expert_layers > 0)
    spdlog::warn(
        "Going on with the CPU alone, as this build finds no GPU. See --list-devices and docs/gpus.md.");
  return std::nullopt;
}

// ggml is usually built with attention kernels only for keys and values of one type.
KvTypes kv_types_on(const Device& device, KvTypes asked) {
  if (asked.keys == asked.values || device.kind == DeviceKind::kEmulated) return asked;
  return is_quantised(asked.keys) && is_quantised(asked.values) ? KvType::kQ8 : KvType::kF16;
}

MemoryPlan plan_with_gpu(const GpuNeeds& needs, const MachineMemory& machine) {
  const GpuPlanner planner(needs);
  std::exception_ptr first_refusal;
  for (const Placement placement : planner.placements()) {
    try {
      if (planner.fits(placement)) return planner.plan(placement, machine);
    } catch (const Error&) {
      if (!first_refusal) first_refusal = std::current_exception();
    }
  }
  if (first_refusal) std::rethrow_exception(first_refusal);
  planner.refuse();
}

std::string wired_limit_advice(const GpuNeeds& needs, const MemoryPlan& plan, const MachineMemory& machine) {
  if (!plan.gpu || plan.gpu->device.kind != DeviceKind::kMetal || needs.options.limit) return "";
  GpuNeeds raised = needs;
  raised.device.free_bytes = machine.total;
  if (plan.gpu->is_whole()) raised.on_cpu.context = 0;
  try {
    const GpuPlan better = plan_with_gpu(raised, machine).gpu.value_or(*plan.gpu);
    if (better.total() <= plan.gpu->available) return "";
    return fmt::format(
        "macOS limits the GPU's memory. After `sudo sysctl iogpu.wired_limit_mb={}` it would hold {}, with a "
        "context of {} tokens.",
        round_up(ceil_div(better.total() + needs.options.margin, kMiB), 256), better.placement(),
        better.context);
  } catch (const Error&) {
    return "";
  }
}

}  // namespace quoll
