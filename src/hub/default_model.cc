#include "hub/default_model.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"
#include "hub/hub.h"

namespace quoll {
namespace {

constexpr const char* kLarge = "Qwen3.6-35B-A3B";
constexpr const char* kLargeRepository = "unsloth/Qwen3.6-35B-A3B-GGUF";

struct Quant {
  const char* name;
  uint64_t bytes;  // as published
  const char* note;
};

constexpr Quant kLargeQuants[] = {
    {"UD-Q4_K_XL", 22'360'456'160, "The usual choice, and the closest of these to the original."},
    {"UD-IQ4_XS", 17'730'509'792, "Four bits in less room."},
    {"UD-IQ3_XXS", 13'211'155'424, "Three bits: smaller, and less exact."},
    {"UD-Q2_K_XL", 12'290'628'576, "The smallest of these, and the least exact."}};

constexpr uint64_t kHeadroom = 4'000'000'000;  // for the context, the system and the user's other programs

struct SmallModel {
  const char* repository;
  const char* reason;
  uint64_t bytes;  // about
  const char* note;
};

constexpr SmallModel kSmallModels[] = {{"Qwen/Qwen3.5-0.8B", "it is the family's smallest model",
                                        1'800'000'000, "The family's smallest: quick, and far less able."},
                                       {"HuggingFaceTB/SmolLM2-135M-Instruct",
                                        "no Qwen model could be had; it is tiny, and good only for a trial",
                                        270'000'000, "Tiny, and good only for a trial."}};

bool suits(uint64_t model_bytes, uint64_t memory) { return model_bytes + kHeadroom <= memory; }

// The largest that suits the memory, or else the smallest.
const Quant& best_quant(uint64_t memory) {
  return *std::find_if(std::begin(kLargeQuants), std::end(kLargeQuants) - 1,
                       [&](const Quant& quant) { return suits(quant.bytes, memory); });
}

// The model that `get` gives, if that works and Quoll runs it. Otherwise logs why not.
std::optional<CachedModel> attempt(const std::string& name, const Surroundings& surroundings,
                                   const std::function<CachedModel()>& get) {
  try {
    CachedModel model = get();
    surroundings.check(model.path);
    return model;
  } catch (const Error& error) {
    spdlog::info("Passing over {}: {}", name, error.what());
    return std::nullopt;
  }
}

std::optional<CachedModel> large_from_cache(const HubSettings& settings, const Surroundings& surroundings) {
  std::vector<CachedModel> models = cached_models(settings.cache);
  std::erase_if(models, [](const CachedModel& model) {
    return ascii_lowercase(model.name.repository).find(ascii_lowercase(kLarge)) == std::string::npos;
  });
  // Those that suit the memory, largest first; then the others, smallest first.
  const auto rank = [&](const CachedModel& model) {
    return suits(model.bytes, surroundings.memory) ? surroundings.memory - model.bytes
                                                   : surroundings.memory + model.bytes;
  };
  std::stable_sort(models.begin(), models.end(),
                   [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
  for (const CachedModel& model : models) {
    auto usable = attempt(model.name.text(), surroundings, [&] {
      if (model.bytes >= surroundings.memory)
        throw Error(Code::kSystem, "It takes {}, and this machine has {} of memory.",
                    format_bytes(model.bytes), format_bytes(surroundings.memory));
      return model;
    });
    if (usable) return usable;
  }
  return std::nullopt;
}

std::optional<CachedModel> large_from_hub(const HubSettings& settings, const Surroundings& surroundings) {
  const Quant& quant = best_quant(surroundings.memory);
  const ModelName name{kLargeRepository, quant.name};
  return attempt(kLarge, surroundings, [&] {
    if (!suits(quant.bytes, surroundings.memory))
      throw Error(Code::kSystem, "It needs {} of memory, and this machine has {}.",
                  format_bytes(quant.bytes + kHeadroom), format_bytes(surroundings.memory));
    if (!surroundings.ask)
      throw Error(Code::kUnavailable,
                  "It is not in the cache, and there is no terminal to ask about a download.");
    const RemoteModel remote = look_up_model(settings, name);
    if (!surroundings.ask(fmt::format("{} suits this machine's {} of memory. Download its {} into {}?",
                                      name.text(), format_bytes(surroundings.memory),
                                      format_bytes(remote.model.bytes()), settings.cache.string())))
      throw Error(Code::kUnavailable, "You declined the download.");
    return download_model(settings, remote);
  });
}

CachedModel announce(CachedModel model, std::string_view reason) {
  spdlog::info("No model was named. Using {} ({}), because {}.", model.name.text(), format_bytes(model.bytes),
               reason);
  return model;
}

CachedModel small_model(const HubSettings& settings, const Surroundings& surroundings) {
  for (const SmallModel& small : kSmallModels) {
    const ModelName name{small.repository};
    const auto model = attempt(name.text(), surroundings, [&] {
      const auto cached = CachedRepository(settings.cache, name.repository).find(name);
      return cached ? *cached : get_model(settings, name);
    });
    if (model) return announce(*model, small.reason);
  }
  throw Error(
      Code::kNotFound,
      "No model was named, and none of the default ones could be had, for the reasons above. Name one "
      "with -m FILE or -hf owner/name.");
}

std::optional<CachedModel> large_model(const HubSettings& settings, const Surroundings& surroundings) {
  if (const auto model = large_from_cache(settings, surroundings))
    return announce(*model, "it is already in the cache");
  if (const auto model = large_from_hub(settings, surroundings))
    return announce(*model, "it suits this machine's memory");
  return std::nullopt;
}

}  // namespace

std::vector<Suggestion> suggestions_for(uint64_t memory) {
  constexpr uint64_t kLeastForLarge = 7'000'000'000;  // with its experts on disk
  const bool runs_large = memory >= kLeastForLarge;
  std::vector<Suggestion> models;
  for (const Quant& quant : kLargeQuants)
    if (runs_large)
      models.push_back({{kLargeRepository, quant.name},
                        quant.bytes,
                        suits(quant.bytes, memory),
                        &quant == &best_quant(memory),
                        quant.note});
  for (const SmallModel& small : kSmallModels)
    models.push_back({{small.repository}, small.bytes, true, models.empty(), small.note});
  return models;
}

CachedModel choose_default_model(const HubSettings& settings, const Surroundings& surroundings) {
  if (const auto large = large_model(settings, surroundings)) {
    spdlog::info("To name it yourself: quoll {}", large->name.flags());
    return *large;
  }
  CachedModel small = small_model(settings, surroundings);
  const Quant& quant = best_quant(surroundings.memory);
  spdlog::info("For {} (a download of {}): quoll {}", kLarge, format_bytes(quant.bytes),
               ModelName{kLargeRepository, quant.name}.flags());
  return small;
}

}  // namespace quoll
