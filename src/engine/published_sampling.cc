#include "engine/published_sampling.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "engine/json.h"

namespace quoll {
namespace {

// From the model cards of Qwen3.5 (thinking mode) and SmolLM2, whose top-k is transformers' default.
constexpr Sampling kQwen{.temperature = 1.0, .top_k = 20, .top_p = 0.95};
constexpr Sampling kPlain{.temperature = 0.2, .top_k = 50, .top_p = 0.9};

template <class Lookup>
SamplingOverrides read_settings(Lookup lookup, const char* temperature_key) {
  const auto setting = [&](const char* key) -> std::optional<double> {
    const std::optional<double> value = lookup(key);
    if (!value || !std::isfinite(*value)) return std::nullopt;
    return std::round(std::clamp(*value, 0.0, 1e9) * 1e6) / 1e6;  // GGUF's 0.95 is 0.949999988
  };
  SamplingOverrides settings{
      .temperature = setting(temperature_key), .top_p = setting("top_p"), .min_p = setting("min_p")};
  if (const auto top_k = setting("top_k"); top_k && *top_k != 1)
    settings.top_k = static_cast<int64_t>(*top_k);
  if (settings.temperature == 0.0) settings.temperature.reset();
  if (settings.top_p == 0.0) settings.top_p.reset();
  return settings;
}

SamplingOverrides from_gguf(const Metadata& metadata) {
  return read_settings(
      [&](const char* key) { return metadata.number(std::string("general.sampling.") + key); }, "temp");
}

SamplingOverrides from_folder(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "generation_config.json";
  if (!std::filesystem::exists(path)) return {};
  const Json file = parse_json(read_text_file(path), path.string());
  return read_settings(
      [&](const char* key) -> std::optional<double> {
        if (!file.contains(key) || !file[key].is_number()) return std::nullopt;
        return file[key].get<double>();
      },
      "temperature");
}

}  // namespace

Sampling published_sampling(const Checkpoint& checkpoint, const Config& config) {
  const SamplingOverrides own =
      checkpoint.is_gguf() ? from_gguf(checkpoint.metadata()) : from_folder(checkpoint.path());
  return own.over(config.architecture == "llama" ? kPlain : kQwen);
}

}  // namespace quoll
