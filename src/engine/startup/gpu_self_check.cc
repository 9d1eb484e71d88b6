#include "engine/startup/gpu_self_check.h"

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "base/units.h"
#include "engine/cache/keys.h"

namespace quoll {
namespace {

constexpr size_t kMaxLayers = 6;
constexpr int kRecordVersion = 1;

std::string layout_of(std::string_view name, const Tensor& tensor) {
  return fmt::format("{} {} {}\n", name, tensor.type, fmt::join(tensor.shape, "x"));
}

std::set<std::string> traits_of(const Checkpoint& checkpoint, size_t layer) {
  const std::string mark = fmt::format("{}.{}.", checkpoint.is_gguf() ? "blk" : ".layers", layer);
  std::set<std::string> traits;
  for (const auto& [name, tensor] : checkpoint.tensors())
    if (const size_t at = name.find(mark); at != std::string::npos)
      traits.insert(layout_of(std::string_view(name).substr(at + mark.size()), tensor));
  return traits;
}

// The plan's placement, for only those layers.
GpuBudget budget_for(const GpuPlan& plan, const std::vector<size_t>& layers, size_t max_rows) {
  const size_t host_end = plan.cpu_layers + plan.budget.host_expert_layers;
  const auto on_host = std::ranges::count_if(layers, [&](size_t layer) { return layer < host_end; });
  return {.pages = ceil_div(Trial::context_for(max_rows), kPageTokens),
          .sequences = Trial::kSequences,
          .host_expert_layers = static_cast<size_t>(on_host) + (host_end > plan.layers ? 1 : 0),
          .expert_slots = plan.budget.expert_slots};
}

std::filesystem::path record_path(const Setup& setup, const ModelOptions& model, const GpuBudget& budget) {
  const Device& device = setup.plan.gpu->device;
  std::string all =
      fmt::format("{} {} {} {}\n{} {} {} {} {} {}\n", device.name, device.description, device.bus_id,
                  device.software, fmt::join(model.layers, ","), name_of(model.kv_type.keys),
                  name_of(model.kv_type.values), model.max_rows, model.rolls_back, budget.host_expert_layers);
  if (budget.expert_slots > 0) all += "cached experts\n";
  for (const Checkpoint* files : {&setup.checkpoint, setup.drafter.mtp_head(setup.checkpoint)})
    if (files != nullptr)
      for (const auto& [name, tensor] : files->tensors()) all += layout_of(name, tensor);
  return setup.options.gpu.check_folder / fmt::format("{:02x}.json", fmt::join(text_key(all), ""));
}

std::optional<SelfCheck> read_record(const std::filesystem::path& path) {
  try {
    const auto record = nlohmann::json::parse(std::ifstream(path));
    if (record.at("version") == kRecordVersion) return SelfCheck{record.at("verdict"), record.at("reason")};
  } catch (const nlohmann::json::exception& error) {
    spdlog::debug("The GPU has no earlier check: {}", error.what());
  }
  return std::nullopt;
}

bool write_record(const std::filesystem::path& path, const SelfCheck& check) {
  std::error_code failure;
  create_directories(path.parent_path(), failure);
  const nlohmann::json record = {
      {"version", kRecordVersion}, {"verdict", check.verdict}, {"reason", check.reason}};
  return static_cast<bool>(std::ofstream(path) << record << std::endl);
}

// The CPU reads each expert as it needs it, so that this takes little memory.
Agreement compare(const Setup& setup, const ModelOptions& options, const GpuBudget& budget) {
  CpuOptions cpu = setup.cpu;
  cpu.resolve_codebooks = false;
  if (setup.config.feed_forward.experts > 0) cpu.expert_share = 0;
  const Device& device = setup.plan.gpu->device;
  const auto load = [&](std::unique_ptr<Backend> backend, const ModelOptions& with) {
    return std::make_unique<Model>(setup.bound_model(), std::move(backend), with);
  };
  const auto on_cpu = [&](KvTypes kv_type) {
    ModelOptions own = options;
    own.kv_type = kv_type;
    own.rolls_back = true;
    return load(make_cpu_backend(cpu), own);
  };
  return compare_with_cpu({on_cpu, [&] { return load(make_gpu_backend(device, budget, cpu), options); },
                           options.kv_type, activation_bits(setup.checkpoint, device.api)});
}

}  // namespace

std::vector<size_t> layers_to_check(const Checkpoint& checkpoint, const Config& config, const GpuPlan& plan) {
  std::map<size_t, std::set<std::string>> unseen;
  for (size_t layer = plan.cpu_layers; layer < config.recurrent.size(); ++layer) {
    unseen[layer] = traits_of(checkpoint, layer);
    unseen[layer].insert(layer < plan.cpu_layers + plan.budget.host_expert_layers ? "split" : "whole");
  }
  // At least two of each mixer, as a fault may lie in where a later layer keeps its state.
  std::array<size_t, 2> mixers{};
  const auto gain = [&](const auto& entry) {
    return entry.second.size() + (mixers[config.recurrent[entry.first]] < 2 ? 1 : 0);
  };
  std::vector<size_t> layers;
  while (!unseen.empty() && layers.size() < kMaxLayers) {
    const auto best = std::ranges::max_element(unseen, {}, gain);
    if (gain(*best) == 0) break;
    const auto chosen = unseen.extract(best);
    layers.push_back(chosen.key());
    ++mixers[config.recurrent[chosen.key()]];
    for (auto& entry : unseen)
      for (const std::string& trait : chosen.mapped()) entry.second.erase(trait);
  }
  std::ranges::sort(layers);
  return layers;
}

SelfCheck check_gpu_once(const Setup& setup) {
  const GpuPlan& plan = *setup.plan.gpu;
  ModelOptions options = setup.model_options();
  options.layers = layers_to_check(setup.checkpoint, setup.config, plan);
  options.max_rows = std::max(options.max_rows, Trial::kMinRows);
  options.max_output_rows = Trial::kOutputRows;
  options.approximate_head = false;
  const GpuBudget budget = budget_for(plan, options.layers, options.max_rows);

  const bool remembers = !setup.options.gpu.check_folder.empty();
  const std::filesystem::path path = record_path(setup, options, budget);
  if (std::optional<SelfCheck> known = remembers ? read_record(path) : std::nullopt) {
    known->reason += fmt::format(". To check again, delete {}", path.string());
    return *known;
  }
  spdlog::info("Checking {} against the CPU, on layers {}.", plan.device.name,
               fmt::join(options.layers, ", "));
  const auto start = std::chrono::steady_clock::now();
  const Agreement agreement = compare(setup, options, budget);
  const SelfCheck check = {agreement.verdict(), agreement.reason()};
  if (check.verdict == Verdict::kAgrees)
    spdlog::info("{} agrees with the CPU. That took {:.1f} s.", plan.device.name,
                 std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  const bool is_settled = agreement.findings.back().failure.empty();  // memory may have been short
  if (remembers && is_settled && !write_record(path, check))
    spdlog::info("The GPU is checked at each start, as {} cannot be written.", path.string());
  return check;
}

}  // namespace quoll
