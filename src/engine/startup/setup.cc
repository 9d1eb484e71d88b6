#include "engine/startup/setup.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "backend/gpu/host_share.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "engine/speculation/model_drafter.h"
#include "plan/device_choice.h"

namespace quoll {
namespace {

size_t allowed_context(const Config& config, size_t wanted) {
  if (wanted > config.max_context)
    spdlog::warn(
        "The context is {} tokens, not {}: that is this model's limit. --rope-scaling yarn with "
        "--rope-scale extends it.",
        config.max_context, wanted);
  return std::min(wanted, config.max_context);
}

bool has_codebooks(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.tensors(), [](const auto& named) {
    return named.second.encoding != nullptr && named.second.encoding->family == Family::kCodebook;
  });
}

KvTypes kv_types_with(const Device& device, const Config& config, KvTypes asked) {
  return attends_on_host(config.attention) ? asked : kv_types_on(device, asked);
}

uint64_t routed_bytes(const ModelCosts& costs) {
  uint64_t bytes = 0;
  for (const LayerCosts& layer : costs.layers) bytes += layer.held.routed;
  return bytes;
}

}  // namespace

Setup::Setup(const std::filesystem::path& path, EngineOptions asked, size_t min_output_rows)
    : options(std::move(asked)),
      cpu(with_shared_threads(options.cpu)),
      checkpoint(path, options.metadata),
      bound(checkpoint, options.model.rope),
      config(bound.config),
      context(allowed_context(config, options.context)),
      drafter(find_draft_source(checkpoint, bound, options.speculation)),
      vision(VisionSource::find(checkpoint, config, options)),
      min_output_rows_(min_output_rows),
      machine_(machine_of(options.memory)) {
  if (options.parallel == 0 || options.model.max_rows == 0)
    throw Error(Code::kInvalidInput, "--parallel and the batch size must be at least 1.");
  options.speculation.draft_model.approximate_head = options.model.approximate_head;
  options.gpu.cpu_expert_layers = options.gpu.cpu_expert_layers_of(config.recurrent.size());
  auto [device, notes] = choose_device(options.gpu, Hardware::of_this_machine());
  if (device) spdlog::debug("The GPU is {}.", device->name);
  try {
    fit_on(device);
  } catch (const Error& error) {
    if (!device || !options.gpu.fit) throw;
    const Choices leanest = {.device = device,
                             .kv_type = kv_types_with(*device, config, options.model.kv_type),
                             .from_disk = config.feed_forward.experts > 0};
    const size_t longest = longest_gpu_context(gpu_needs_of(leanest, *device), context, machine_);
    const std::string reason =
        longest < kUsefulContext
            ? error.what()
            : fmt::format(
                  "{} cannot be used with a context of {} tokens, for lack of memory. With -c {} it can.",
                  device->name, context, longest);
    // A dense model would leave the GPU all at once, for the little RAM that the GPU itself needs.
    if (device->is_in_ram() && !leanest.from_disk && longest >= kUsefulContext)
      throw Error(Code::kInvalidInput, "{} With --device none, a longer context may fit.", reason);
    fit_on(std::nullopt);
    notes.push_back(GpuNote::cpu_alone(reason));
  }
  place_vision();
  prefer_f16();
  settle_codebooks();
  report(std::move(notes));

  if (!choices_.has_drafter) drafter = {};
  if (!choices_.has_vision) vision.reset();
  options.model.kv_type = choices_.kv_type;
  options.model.max_rows = model_options().max_rows;
  options.model.approximate_head = plan.approximate_head_bytes > 0;
  cpu.resolve_codebooks = choices_.fast_codebooks;
}

Setup Setup::bare(const std::filesystem::path& path, EngineOptions asked, size_t context, size_t sequences,
                  size_t output_rows) {
  asked.context = context;
  asked.parallel = sequences;
  asked.vision.enabled = false;
  asked.speculation = {.drafts = {}, .lookups = {}};
  asked.model.rolls_back = false;
  asked.cache.ram_bytes = asked.memory.request_bytes = 0;
  return {path, std::move(asked), output_rows};
}

DraftRoom Setup::draft_room(const Choices& choices) const {
  return {options.speculation, choices.has_drafter, options.parallel};
}

const BoundModel& Setup::bound_model(const Choices& choices) const {
  return choices.has_drafter && drafter.mtp_head(checkpoint) != nullptr ? *drafter.bound : bound;
}

ModelOptions Setup::model_options(const Choices& choices) const {
  ModelOptions model = options.model;
  model.kv_type = choices.kv_type;
  if (choices.device)
    model.max_rows = std::min(model.max_rows, gpu_max_rows(context > 0 ? context : config.max_context));
  model.max_output_rows =
      std::min(std::max(options.parallel + draft_room(choices).total, min_output_rows_), model.max_rows);
  return model;
}

ModelOptions Setup::draft_model_options() const {
  return ModelDrafter::model_options(options.speculation.draft_model, options.parallel);
}

std::set<std::shared_ptr<const File>> Setup::files() const {
  std::set<std::shared_ptr<const File>> all;
  for (const Checkpoint* part :
       {&checkpoint, drafter.apart ? &*drafter.apart : nullptr, vision ? &vision->files : nullptr})
    if (part != nullptr) std::ranges::copy(part->files(), std::inserter(all, all.end()));
  return all;
}

const ModelCosts& Setup::costs_of(const Choices& choices) const {
  const ModelOptions model = model_options(choices);
  const std::tuple key(model.kv_type.keys, model.kv_type.values, choices.has_drafter, choices.from_disk,
                       choices.fast_codebooks, model.max_rows);
  if (const auto known = costs_.find(key); known != costs_.end()) return known->second;
  CpuOptions with = cpu;
  with.resolve_codebooks = choices.fast_codebooks;
  if (choices.from_disk) with.expert_share = 0;
  return costs_[key] = measure_model(bound_model(choices), model, with);
}

MemoryNeeds Setup::needs_of(const Choices& choices) const {
  CpuOptions with = cpu;
  with.resolve_codebooks = choices.fast_codebooks;
  MemoryNeeds needs{.costs = costs_of(choices),
                    .vocabulary = config.vocabulary,
                    .max_context = config.max_context,
                    .context = context,
                    .parallel = options.parallel,
                    .memory = options.memory,
                    .cache = options.cache,
                    .kv_type = choices.kv_type,
                    .longest_draft = draft_room(choices).each};
  if (choices.has_vision) needs.vision_bytes = vision->bytes_in_ram(choices.vision_on_gpu);
  if (drafter.kind == DraftSource::Kind::kModel)
    needs.draft = measure_model(*drafter.bound, draft_model_options(), with);
  return needs;
}

GpuNeeds Setup::gpu_needs_of(const Choices& choices, const Device& device) const {
  return {device,
          options.gpu,
          model_shape(bound_model(choices), model_options(choices)),
          needs_of(choices),
          choices.from_disk,
          choices.vision_on_gpu ? gpu_vision_bytes(vision->weights.layout) : 0};
}

MemoryPlan Setup::make_plan(const Choices& choices) const {
  if (choices.device) return plan_with_gpu(gpu_needs_of(choices, *choices.device), machine_);
  MemoryNeeds needs = needs_of(choices);
  if (choices.from_disk) needs.costs.weight_bytes -= needs.streamed_bytes = routed_bytes(needs.costs);
  return plan_memory(needs, machine_);
}

void Setup::adopt(const Choices& choices) {
  plan = make_plan(choices);
  choices_ = choices;
}

void Setup::adopt_with_or_without_head(Choices choices) {
  try {
    adopt(choices);
  } catch (const Error&) {
    if (drafter.kind != DraftSource::Kind::kOwnHead || options.speculation.mtp) throw;
    choices.has_drafter = false;
    adopt(choices);
  }
}

// Not if the model is so small that the buffers for reading outweigh its experts. Nor for the sake of a
// prompt cache, which is worth less than they are.
bool Setup::disk_may_help(Choices choices) const {
  if (config.feed_forward.experts == 0) return false;
  choices.device.reset();
  MemoryNeeds held = needs_of(choices);
  choices.from_disk = true;
  const ModelCosts read = needs_of(choices).costs;
  if (read.scratch_bytes >= held.costs.scratch_bytes + routed_bytes(read)) return false;
  if (held.cache.ram_bytes.value_or(0) == 0) return true;
  held.cache.ram_bytes = 0;
  try {
    return plan_memory(held, machine_).context < std::min(kUsefulContext, config.max_context) && context == 0;
  } catch (const Error&) {
    return true;
  }
}

// In the order of what each costs: experts come from disk, the MTP head goes, and whole layers leave the GPU.
void Setup::fit_in_ram(Choices choices) {
  std::vector<Choices> all;
  std::vector<GpuNeeds> variants;
  const bool may_stream = disk_may_help(choices);
  const auto add = [&] {
    for (const bool from_disk : {false, true}) {
      if (from_disk && !may_stream) continue;
      choices.from_disk = from_disk;
      all.push_back(choices);
      variants.push_back(gpu_needs_of(choices, *choices.device));
    }
  };
  add();
  choices.has_drafter = false;
  if (drafter.kind == DraftSource::Kind::kOwnHead && !options.speculation.mtp) add();
  const auto [index, best] = plan_best_variant(variants, machine_);
  choices_ = all[index];
  plan = best;
}

void Setup::fit(const std::optional<Device>& device) {
  Choices choices{
      .device = device,
      .kv_type = device ? kv_types_with(*device, config, options.model.kv_type) : options.model.kv_type,
      .has_drafter = drafter.kind != DraftSource::Kind::kNone,
      .fast_codebooks = cpu.resolve_codebooks.value_or(false),
      .has_vision = vision && options.vision.required};
  choices.vision_on_gpu = choices.has_vision && device && options.vision.on_gpu == true;
  if (!options.memory.expert_cache || config.feed_forward.experts == 0) {
    if (device && device->is_in_ram() && options.gpu.fit) return fit_in_ram(choices);
    try {
      adopt_with_or_without_head(choices);
      if (context > 0 || device || plan.context >= std::min(kUsefulContext, config.max_context) ||
          !disk_may_help(choices))
        return;
    } catch (const Error&) {
      if ((device && !options.gpu.fit) || !disk_may_help(choices)) throw;
    }
  }
  choices.from_disk = true;
  adopt_with_or_without_head(choices);
}

// macOS makes room by compressing and swapping other programs. They give up only as much as a useful plan
// needs: a context for an agent, and a cache for any experts on disk.
void Setup::fit_on(const std::optional<Device>& device) {
  const uint64_t most = machine_.available;
  for (machine_.available = machine_.idle; machine_.available < most; machine_.available += 512 * kMiB) {
    try {
      fit(device);
      if ((context > 0 || plan.context >= std::min(kAgentContext, config.max_context)) &&
          plan.expert_cache_bytes >= plan.streamed_bytes / 16)
        return;
    } catch (const Error& error) {
      spdlog::debug("{}", error.what());
    }
  }
  machine_.available = most;
  fit(device);
}

// Unless the model would lose a part of the GPU, or context that an agent needs. Where experts come from
// disk already, a few more may.
bool Setup::adopt_if_harmless(const Choices& choices) {
  try {
    const MemoryPlan other = make_plan(choices);
    const bool loses_gpu =
        plan.gpu && (other.gpu->cpu_layers > plan.gpu->cpu_layers ||
                     (plan.streamed_bytes == 0 && other.gpu->weight_bytes < plan.gpu->weight_bytes));
    if (other.context < std::min(plan.context, kAgentContext) || loses_gpu) return false;
    plan = other;
    choices_ = choices;
    return true;
  } catch (const Error&) {
    return false;
  }
}

// On a card that is too small for the model, spare memory does more as a cache of experts.
void Setup::place_vision() {
  if (!vision || choices_.vision_on_gpu) return;
  Choices choices = choices_;
  choices.has_vision = true;
  choices.vision_on_gpu = plan.gpu && options.vision.on_gpu.value_or(plan.gpu->is_whole());
  if (choices.vision_on_gpu && adopt_if_harmless(choices)) return;
  choices.vision_on_gpu = false;
  if (!choices_.has_vision && !adopt_if_harmless(choices))
    warn(fmt::format(
        "Going on without vision, which needs {} beside the rest. Lower -c or --image-max-tokens, or insist "
        "with --mmproj.",
        format_bytes(vision->bytes_in_ram(false))));
}

// Metal's kernels for quantised keys and values are much slower in a long context.
void Setup::prefer_f16() {
  if (!plan.gpu || plan.gpu->device.kind != DeviceKind::kMetal || !options.gpu.fit ||
      !is_quantised(choices_.kv_type.keys) || attends_on_host(config.attention))
    return;
  Choices wide = choices_;
  wide.kv_type = KvType::kF16;
  try {
    const MemoryPlan other = make_plan(wide);
    if (other.gpu && other.gpu->weight_bytes == plan.gpu->weight_bytes && other.context == plan.context &&
        !choices_.from_disk)
      adopt(wide);
  } catch (const Error& error) {
    spdlog::debug("Keys and values stay quantised: {}", error.what());
  }
}

// Faster weights may take memory that nothing else wants, and up to half of the prompt cache's default share.
void Setup::settle_codebooks() {
  if (cpu.resolve_codebooks || !has_codebooks(checkpoint) || choices_.from_disk ||
      (plan.gpu && plan.gpu->is_whole()))
    return;
  Choices fast = choices_;
  fast.fast_codebooks = true;
  try {
    const MemoryPlan larger = make_plan(fast);
    if (larger.context == plan.context && larger.approximate_head_bytes == plan.approximate_head_bytes &&
        larger.cache_bytes >= plan.cache_bytes / 2) {
      spdlog::info("IQ weights take {} more, to be faster. --codebooks compact spares that.",
                   format_bytes(larger.weight_bytes - plan.weight_bytes));
      choices_ = fast;
      plan = larger;
      return;
    }
    spdlog::info("IQ weights stay compact. --codebooks fast is faster, and leaves a context of {} tokens.",
                 larger.context);
  } catch (const Error&) {
    spdlog::info("IQ weights stay compact, as their faster form does not fit in memory.");
  }
}

Configuration Setup::configuration() const {
  Configuration result{
      .weights = checkpoint.main_types(), .threads = cpu.pool->size(), .warnings = warnings_};
  for (const GpuNote& note : plan.gpu_notes)
    if (note.is_warning) result.warnings.push_back(note.text);
  if (draft_room().each == 0) return result;
  if (choices_.has_drafter) {
    result.drafters.emplace_back(drafter.kind == DraftSource::Kind::kModel ? "draft model" : "mtp");
    result.max_drafts = options.speculation.drafts.most;
  }
  if (options.speculation.lookups.most > 0) result.drafters.emplace_back("lookup");
  return result;
}

void Setup::warn(std::string text) {
  spdlog::warn("{}", text);
  warnings_.push_back(std::move(text));
}

void Setup::report(std::vector<GpuNote> notes) {
  if (!options.memory.limit && plan.total() + options.memory.taken > machine_.idle)
    warn(fmt::format(
        "Quoll may take {}, and other programs leave {}, so the system will swap. Close some, or use a "
        "smaller -c or quant.",
        format_bytes(plan.total() + options.memory.taken), format_bytes(machine_.idle)));
  if (drafter.kind != DraftSource::Kind::kNone && !choices_.has_drafter)
    warn("Going on without the model's MTP head, which does not fit in memory beside the rest.");
  if (plan.streamed_bytes > 0 && !options.memory.expert_cache)
    warn(fmt::format(
        "The model does not fit in memory, so its experts are read from disk as they are needed. A smaller "
        "quant{} would be faster.",
        context > kUsefulContext ? " or -c" : ""));
  if (choices_.kv_type != options.model.kv_type)
    spdlog::info("Keys and values are stored as {}, which {}.", name_of(choices_.kv_type.keys),
                 choices_.kv_type == kv_types_on(*choices_.device, options.model.kv_type)
                     ? "the GPU can compute well with, unlike what was asked for"
                     : "fits and is faster on Metal. --fit off keeps the types that were asked for");
  if (const size_t rows = model_options().max_rows; rows < options.model.max_rows)
    spdlog::info("A batch has {} rows at most, as the GPU's kernels take no more.", rows);

  if (plan.gpu) {
    Choices held = choices_;
    held.from_disk = false;
    std::ranges::copy(explain_placement(gpu_needs_of(held, *held.device), plan, machine_),
                      back_inserter(notes));
    if (attends_on_host(config.attention))
      notes.push_back(
          {"The context stays in RAM: the CPU computes this model's sparse attention and n-grams."});
    if (choices_.has_vision && !choices_.vision_on_gpu && options.gpu.notes.empty())
      notes.push_back({"Images are encoded on the CPU. --mmproj-offload gives them to the GPU."});
  }
  for (const GpuNote& note : notes)
    spdlog::log(note.is_warning ? spdlog::level::warn : spdlog::level::info, "{}", note.text);
  plan.gpu_notes = options.gpu.notes;
  std::ranges::copy(notes, back_inserter(plan.gpu_notes));
}

}  // namespace quoll
