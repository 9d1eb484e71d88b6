#include "engine/startup/loading.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "backend/layer_split.h"
#include "engine/startup/gpu_self_check.h"

namespace quoll {
namespace {

// Enough for a device to pick the kernels that it has for prompts.
constexpr size_t kTrialRows = 40;

LayerSplit make_backend(const Setup& setup) {
  const MemoryPlan& plan = setup.plan;
  CpuOptions cpu = setup.cpu;
  if (plan.streamed_bytes > 0)
    cpu.expert_share =
        static_cast<double>(plan.expert_cache_bytes) / static_cast<double>(plan.streamed_bytes);
  if (!plan.gpu) return make_cpu_backend(cpu);
  const size_t cpu_layers = plan.gpu->cpu_layers;
  return {make_gpu_backend(plan.gpu->device, plan.gpu->budget, cpu), cpu_layers,
          cpu_layers > 0 ? make_cpu_backend(cpu) : nullptr};
}

// With all layers and the full context, which the self-check does not have.
void try_passes(Model& model) {
  Sequence sequence;
  for (const size_t count : {std::min(kTrialRows, model.options().max_rows), size_t{1}}) {
    std::vector<Row> rows = text_rows(std::vector<Token>(count), sequence.length());
    rows.back().wants_logits = true;
    const Segment batch[] = {{&sequence, rows}};
    if (!std::ranges::all_of(model.forward(batch).logits.front(),
                             [](float logit) { return std::isfinite(logit); }))
      throw Error(Code::kSystem, "Its results are not finite numbers. Update its driver and ggml.");
  }
}

std::unique_ptr<Model> load_and_try(const Setup& setup) {
  for (const std::string& key : setup.checkpoint.metadata().unread_overrides())
    spdlog::warn("--override-kv {} has no effect: Quoll reads no such key of this model ({}).", key,
                 setup.checkpoint.is_gguf() ? setup.config.architecture : "its keys are config.json's");
  const auto load = [&] {
    return std::make_unique<Model>(setup.bound_model(), make_backend(setup), setup.model_options());
  };
  if (!setup.plan.gpu) return load();
  const std::string& device = setup.plan.gpu->device.name;
  SelfCheck check;
  try {
    if (setup.options.gpu.self_check) check = check_gpu_once(setup);
    if (check.verdict == Verdict::kAgrees) {
      std::unique_ptr<Model> model = load();
      try_passes(*model);
      return model;
    }
  } catch (const std::exception& error) {
    throw GpuFailure(Code::kSystem, "The model cannot start on {}. {}", device, error.what());
  }
  const std::string text = fmt::format(
      "{} differs from the CPU by more than rounding ({}). Update its driver and ggml; `quoll check-gpu` "
      "tells more, and --gpu-check off trusts it.",
      device, check.reason);
  if (check.verdict == Verdict::kDraftsDiffer) throw GpuDraftFailure(Code::kSystem, "{}", text);
  throw GpuFailure(Code::kSystem, "{}", text);
}

}  // namespace

void require_unchanged_files(const Setup& setup) {
  for (const auto& file : setup.files()) file->require_unchanged();
}

std::unique_ptr<Model> load_model(const Setup& setup) {
  require_unchanged_files(setup);
  std::unique_ptr<Model> model;
  try {
    model = load_and_try(setup);
  } catch (const Error&) {
    require_unchanged_files(setup);  // or the download or the GPU would get the blame
    throw;
  }
  require_unchanged_files(setup);
  return model;
}

}  // namespace quoll
