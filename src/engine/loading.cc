#include "engine/loading.h"

#include <algorithm>
#include <cmath>

#include "backend/layer_split.h"

namespace quoll {
namespace {

// Enough for a device to pick the kernels that it has for prompts.
constexpr size_t kTrialRows = 40;

std::unique_ptr<Backend> make_backend(const Setup& setup) {
  const MemoryPlan& plan = setup.plan;
  CpuOptions cpu = setup.cpu;
  if (plan.streamed_bytes > 0)
    cpu.expert_share =
        static_cast<double>(plan.expert_cache_bytes) / static_cast<double>(plan.streamed_bytes);
  if (!plan.gpu) return make_cpu_backend(cpu);
  std::unique_ptr<Backend> gpu = make_gpu_backend(plan.gpu->device, plan.gpu->room, cpu);
  if (plan.gpu->cpu_layers == 0) return gpu;
  return split_layers(plan.gpu->cpu_layers, make_cpu_backend(cpu), std::move(gpu));
}

// A prompt, a draft and its replay, and the MTP head: every kind of operation that requests will need.
void try_passes(Model& model) {
  const auto require_finite = [](const Outputs& outputs) {
    if (!std::ranges::all_of(outputs.logits.front(), [](float logit) { return std::isfinite(logit); }))
      throw Error(Code::kSystem, "Its results are not finite numbers. Update its driver and ggml.");
  };
  Sequence sequence;
  for (const size_t drafts : {0, 1}) {
    std::vector<Row> rows =
        text_rows(std::vector<Token>(drafts > 0 ? 1 : std::min(kTrialRows, model.options().max_rows)),
                  sequence.length());
    rows.back().wants_logits = true;
    const Segment batch[] = {{&sequence, rows, drafts}};
    require_finite(model.forward(batch));
    model.commit(sequence, drafts);
  }
  const Lookahead ahead[] = {{&sequence, {.wants_logits = true}}};
  if (model.has_mtp()) require_finite(model.look_ahead(ahead));
}

}  // namespace

std::unique_ptr<Model> load_model(const Setup& setup) {
  const auto load = [&] {
    return std::make_unique<Model>(setup.checkpoint, make_backend(setup), setup.model_options(),
                                   setup.drafter.mtp_head(setup.checkpoint));
  };
  if (!setup.plan.gpu) return load();
  try {
    std::unique_ptr<Model> model = load();
    try_passes(*model);
    return model;
  } catch (const std::exception& error) {
    throw GpuFailure(Code::kSystem, "The model cannot start on {}. {}", setup.plan.gpu->device.name,
                     error.what());
  }
}

}  // namespace quoll
