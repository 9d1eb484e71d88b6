#include "sampling/published_sampling.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/json.h"
#include "text/stored_template.h"

namespace quoll {
namespace {

// Only its template tells Qwen3.8 from Qwen3.6. Qwen4's own card has not been seen.
bool follows_qwen38(const Checkpoint& checkpoint, const Config& config) {
  if (config.is_qwen4()) return true;
  const std::optional<StoredTemplate> stored = stored_template(checkpoint);
  return stored && stored->source.find("xhigh") != std::string::npos;
}

// From the model cards of Qwen3.5, Qwen3.8 and SmolLM2, whose top-k is transformers' default. The presence
// penalty that Qwen's cards suggest is left to the user.
SamplingByMode family_settings(const Checkpoint& checkpoint, const Config& config) {
  if (config.architecture == "llama") {
    const Sampling plain{.temperature = 0.2, .top_k = 50, .top_p = 0.9};
    return {plain, plain, plain};
  }
  return {
      .general = {.temperature = 1.0, .top_k = 20, .top_p = 0.95},
      .coding = {.temperature = follows_qwen38(checkpoint, config) ? 1.0 : 0.6, .top_k = 20, .top_p = 0.95},
      .direct = {.temperature = 0.7, .top_k = 20, .top_p = 0.8}};
}

template <class Lookup>
SamplingOverrides read_settings(Lookup lookup, const char* temperature_key, const Sampling& usual) {
  const auto setting = [&](const char* key) -> std::optional<double> {
    const std::optional<double> value = lookup(key);
    if (!value || !std::isfinite(*value)) return std::nullopt;
    return std::round(std::clamp(*value, 0.0, 1e9) * 1e6) / 1e6;  // GGUF's 0.95 is 0.949999988
  };
  // A file holds one set of values, those of the general mode. One that only repeats the card's says
  // nothing about the other modes; one that differs, as in a fine-tune, holds for all.
  SamplingOverrides settings;
  const auto take = [&](const char* key, double Sampling::*member) {
    const std::optional<double> value = setting(key);
    if (value && *value != 0 && *value != usual.*member) settings.set(member, *value);
  };
  take(temperature_key, &Sampling::temperature);
  take("top_p", &Sampling::top_p);
  take("min_p", &Sampling::min_p);
  if (const auto top_k = setting("top_k"); top_k && *top_k != 1)
    settings.set(&Sampling::top_k, static_cast<int64_t>(*top_k));
  return settings;
}

SamplingOverrides from_gguf(const Metadata& metadata, const Sampling& usual) {
  return read_settings(
      [&](const char* key) { return metadata.number(std::string("general.sampling.") + key); }, "temp",
      usual);
}

SamplingOverrides from_folder(const std::filesystem::path& folder, const Sampling& usual) {
  const std::filesystem::path path = folder / "generation_config.json";
  if (!std::filesystem::exists(path)) return {};
  const nlohmann::json file = parse_json_file(path, read_text_file(path));
  return read_settings(
      [&](const char* key) -> std::optional<double> {
        if (!file.contains(key) || !file[key].is_number()) return std::nullopt;
        return file[key].get<double>();
      },
      "temperature", usual);
}

}  // namespace

SamplingByMode published_sampling(const Checkpoint& checkpoint, const Config& config,
                                  const SamplingOverrides& flags) {
  SamplingByMode modes = family_settings(checkpoint, config);
  const SamplingOverrides own = checkpoint.is_gguf() ? from_gguf(checkpoint.metadata(), modes.general)
                                                     : from_folder(checkpoint.path(), modes.general);
  for (Sampling* mode : {&modes.general, &modes.coding, &modes.direct}) *mode = flags.over(own.over(*mode));
  return modes;
}

}  // namespace quoll
