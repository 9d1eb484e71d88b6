// A memory plan in words.
#include <fmt/format.h>

#include "base/units.h"
#include "plan/memory_plan.h"

namespace quoll {
namespace {

using Lines = std::vector<MemoryPart>;

std::string describe(KvTypes types) {
  return fmt::format("keys as {} and values as {}", name_of(types.keys), name_of(types.values));
}

Lines lines_of(const MemoryPlan& plan) {
  const MemoryPart requests{"requests", plan.request_bytes, "being read, queued and answered"};
  const MemoryPart program{"program", plan.program_bytes, "code, tokenizer and bookkeeping"};
  if (plan.is_retrieval)
    return {{"weights", plan.weight_bytes, "without the embedding table, which is read from its file"},
            {"scratch", plan.scratch_bytes, fmt::format("for texts of up to {} tokens", plan.context)},
            requests,
            program};
  Lines lines = {{"weights", plan.weight_bytes,
                  plan.approximate_head_bytes > 0 ? fmt::format("{} of it for the approximate LM head",
                                                                format_bytes(plan.approximate_head_bytes))
                                                  : ""},
                 {"context", plan.context_bytes,
                  fmt::format("{} tokens, shared by the requests; {}", plan.context, describe(plan.kv_type))},
                 {"prompt cache", plan.cache_bytes, "and whatever of the context is idle"},
                 {"scratch", plan.scratch_bytes, "activations, logits and samplers"},
                 requests,
                 program};
  if (plan.table_bytes > 0)
    lines.insert(lines.begin() + 1,
                 {"n-gram rows", plan.table_cache_bytes,
                  fmt::format("of a table of {}, which stays on disk", format_bytes(plan.table_bytes))});
  if (plan.streamed_bytes > 0)
    lines.insert(lines.begin() + 1, {"expert cache", plan.expert_cache_bytes,
                                     fmt::format("for {} of experts, which are read from disk",
                                                 format_bytes(plan.streamed_bytes))});
  if (plan.vision_bytes > 0)
    lines.push_back({"vision", plan.vision_bytes, "the tower, and images on their way through it"});
  if (plan.gpu_bytes > 0)
    lines.push_back({"GPU", plan.gpu_bytes, "which works in RAM, and also holds the context above"});
  return lines;
}

Lines lines_of(const GpuPlan& plan) {
  Lines lines = {{"weights", plan.weight_bytes, plan.placement()},
                 {"context", plan.context_bytes},
                 {"scratch", plan.scratch_bytes}};
  if (plan.vision_bytes > 0) lines.push_back({"vision", plan.vision_bytes});
  if (plan.budget.expert_slots > 0)
    lines.insert(lines.begin() + 1, {"expert cache", plan.expert_cache_bytes,
                                     fmt::format("{} experts of each layer", plan.budget.expert_slots)});
  return lines;
}

std::string in_a_row(const Lines& lines) {
  std::string text;
  for (const MemoryPart& line : lines)
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", line.name, format_bytes(line.bytes));
  return text;
}

std::string as_table(Lines lines, uint64_t total, uint64_t available, const std::string& where) {
  lines.insert(lines.end(), {{"total", total, "at most"}, {"available", available, where}});
  std::string text;
  for (const MemoryPart& line : lines)
    text += fmt::format("{:<13}{:>9}{}{}\n", line.name, format_bytes(line.bytes),
                        line.note.empty() ? "" : "  ", line.note);
  return text;
}

}  // namespace

std::vector<MemoryPart> GpuPlan::parts() const { return lines_of(*this); }
std::vector<MemoryPart> MemoryPlan::parts() const { return lines_of(*this); }

std::string GpuPlan::placement() const {
  if (is_whole()) return "the whole model";
  const size_t own = layers - cpu_layers;
  const std::string part =
      cpu_layers == 0 ? "all layers" : fmt::format("the last {} of {} layers", own, layers);
  if (budget.host_expert_layers == 0) return part;
  if (budget.host_expert_layers >= own) return part + ", without their routed experts";
  return fmt::format("{}, without the routed experts of {}", part, budget.host_expert_layers);
}

std::vector<std::string> MemoryPlan::summary() const {
  std::vector<std::string> lines = {fmt::format(
      "Memory: at most {} of the {} available {}, with a context of {} tokens ({}).", format_bytes(total()),
      format_bytes(available), available_from, context, in_a_row(lines_of(*this)))};
  if (!is_retrieval) lines.front() += fmt::format(" It stores {}.", describe(kv_type));
  if (gpu)
    lines.push_back(fmt::format("GPU: {} ({}) holds {}, in at most {} of the {} available ({}).",
                                gpu->device.name, gpu->device.description, gpu->placement(),
                                format_bytes(gpu->total()), format_bytes(gpu->available),
                                in_a_row(lines_of(*gpu))));
  return lines;
}

std::string MemoryPlan::table() const {
  std::string text = as_table(lines_of(*this), total(), available, available_from);
  if (gpu)
    text += fmt::format("\nOn the GPU:\n{}", as_table(lines_of(*gpu), gpu->total(), gpu->available,
                                                      "on " + gpu->device.description));
  return text;
}

}  // namespace quoll
