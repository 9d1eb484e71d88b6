// Serving more than one model, and unloading an idle one.
#include "cli/flags/groups.h"

namespace quoll::flags {
namespace {

void set_idle_limit(Options& options, const Value& value) {
  const std::optional<size_t> seconds = count_or_default(value, 1, 100'000'000);
  options.residence.idle = seconds ? std::optional(std::chrono::seconds(*seconds)) : std::nullopt;
}

}  // namespace

Groups several_models_flags() {
  // clang-format off
  return {
    {"Several models", kServe, {
      {{"--models-dir"}, "PATH", "LLAMA_ARG_MODELS_DIR",
       "Offer the models in this folder and in the cache. A request's \"model\" chooses one, which is then loaded. May be repeated.",
       [](O o, V v) { o.models.folders.emplace_back(nonempty(v)); }},
      {{"--models-preset"}, "PATH", "LLAMA_ARG_MODELS_PRESET",
       "An INI file with a section of flags for each model. May be repeated.",
       [](O o, V v) { o.models.presets.emplace_back(nonempty(v)); }},
      {{"--models-max"}, "N", "LLAMA_ARG_MODELS_MAX",
       "The most that are loaded at once, if memory allows; 0: any number. Default: 4.",
       [](O o, V v) { o.models.max_loaded = count(v, 0, 1000); }},
      {{"--sleep-idle-seconds"}, "N", "LLAMA_ARG_SLEEP_IDLE_SECONDS",
       "Unload a model after so long without a request; the next one loads it again. Default: never.",
       set_idle_limit},
    }},
    {"Loading on demand", kServe, {
      {{"--models-autoload"}, "", "LLAMA_ARG_MODELS_AUTOLOAD",
       "A request loads the model that it names. On by default.",
       [](O o, V v) { o.models.autoload = v.boolean(); }},
      {{"--models-memory-margin"}, "MIB", "LLAMA_ARG_MODELS_MEMORY_MARGIN",
       "Memory that a model leaves free when it joins others. Default: 0.",
       [](O o, V v) { o.models.margin = uint64_t{count(v, 0, INT32_MAX)} << 20; }},
    }, /*rare=*/true},
  };
  // clang-format on
}

}  // namespace quoll::flags
