#include "engine/setup.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "engine/speculation/model_drafter.h"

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

}  // namespace

bool has_codebooks(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.tensors(), [](const auto& named) {
    return named.second.encoding != nullptr && named.second.encoding->family == Family::kCodebook;
  });
}

Setup::Setup(const std::filesystem::path& path, EngineOptions asked)
    : options(std::move(asked)),
      cpu(with_shared_threads(options.cpu)),
      checkpoint(path),
      config(read_config(checkpoint, options.model.rope)),
      context(allowed_context(config, options.context)),
      drafter(find_draft_source(checkpoint, options.speculation, cpu)) {
  if (options.parallel == 0 || options.model.max_rows == 0)
    throw Error(Code::kInvalidInput, "--parallel and the batch size must be at least 1.");
  options.speculation.draft_model.cheap_head = options.model.cheap_head;
  try {
    plan = make_plan(cpu);
  } catch (const Error&) {
    if (drafter.kind != DraftSource::Kind::kOwnHead || options.speculation.mtp) throw;
    drafter = {};
    plan = make_plan(cpu);
    spdlog::warn("Going on without the model's MTP head, which does not fit in memory beside the rest.");
  }
  settle_codebooks();
  options.model.cheap_head = plan.cheap_head_bytes > 0;
}

DraftRoom Setup::draft_room() const {
  return {options.speculation, drafter.kind != DraftSource::Kind::kNone, options.parallel};
}

ModelOptions Setup::model_options() const {
  ModelOptions model = options.model;
  model.max_output_rows = std::min(options.parallel + draft_room().total, model.max_rows);
  return model;
}

ModelOptions Setup::draft_model_options() const {
  return ModelDrafter::model_options(options.speculation.draft_model, options.parallel);
}

MemoryPlan Setup::make_plan(const CpuOptions& with) const {
  MemoryNeeds needs{.costs = measure_model(checkpoint, *make_cpu_backend(with), model_options(),
                                           drafter.mtp_head(checkpoint)),
                    .vocabulary = config.vocabulary,
                    .max_context = config.max_context,
                    .context = context,
                    .parallel = options.parallel,
                    .memory = options.memory,
                    .cache = options.cache,
                    .kv_type = options.model.kv_type,
                    .longest_draft = draft_room().each};
  if (drafter.kind == DraftSource::Kind::kModel)
    needs.draft = measure_model(*drafter.apart, *make_cpu_backend(with), draft_model_options());
  return plan_memory(needs, machine_memory());
}

// Faster weights may take memory that nothing else wants, and up to half of the prompt cache's default share.
void Setup::settle_codebooks() {
  if (cpu.resolve_codebooks || !has_codebooks(checkpoint)) return;
  CpuOptions fast = cpu;
  fast.resolve_codebooks = true;
  try {
    const MemoryPlan larger = make_plan(fast);
    if (larger.context == plan.context && larger.cheap_head_bytes == plan.cheap_head_bytes &&
        larger.cache_bytes >= plan.cache_bytes / 2) {
      spdlog::info("IQ weights take {} more, to be faster. --codebooks compact spares that.",
                   format_bytes(larger.weight_bytes - plan.weight_bytes));
      cpu = fast;
      plan = larger;
      return;
    }
    spdlog::info("IQ weights stay compact. --codebooks fast is faster, and leaves a context of {} tokens.",
                 larger.context);
  } catch (const Error&) {
    spdlog::info("IQ weights stay compact, as their faster form does not fit in memory.");
  }
}

}  // namespace quoll
