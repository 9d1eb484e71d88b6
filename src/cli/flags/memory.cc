// Contexts, the prompt cache and the memory that they take.
#include <cmath>
#include <cstdlib>

#include "cli/flags/groups.h"
#include "hub/settings.h"

namespace quoll::flags {
namespace {

// "12G" and "12GiB" are binary, as for Docker and systemd, and "12GB" is decimal. llama-server's
// --cache-ram has no unit and counts MiB.
uint64_t size(const Value& value) {
  const std::string text = ascii_lowercase(trimmed(value.text));
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string number = text.substr(0, digits);
  const std::string_view unit = digits == text.size() ? "m" : trimmed(std::string_view(text).substr(digits));
  const size_t power = std::string_view("bkmgt").find(unit.front());
  const std::string_view ending = unit.substr(1);

  char* end = nullptr;
  const double bytes = std::strtod(number.c_str(), &end) * std::pow(ending == "b" ? 1000 : 1024, power);
  const bool is_unit =
      power != std::string_view::npos && (ending.empty() || (power > 0 && (ending == "b" || ending == "ib")));
  if (number.empty() || *end != '\0' || !is_unit || !(bytes < 1e18))
    refuse(value, "a size such as 512M or 12G, or a number of MiB");
  return static_cast<uint64_t>(bytes);
}

void set_cache_ram(Options& options, const Value& value) {
  options.engine.cache.fills_memory = trimmed(value.text) == "-1";
  options.engine.cache.ram_bytes =
      options.engine.cache.fills_memory ? std::nullopt : std::optional(size(value));
}

}  // namespace

Groups memory_flags() {
  // clang-format off
  return {
    {"Context and memory", kGenerating | kPlan, {
      {{"-c", "--ctx-size"}, "TOKENS", "LLAMA_ARG_CTX_SIZE",
       "Tokens that the requests in progress share; one may use them all. Default: 0, the most that the model and the memory allow.",
       [](O o, V v) { o.engine.context = count(v, 0, kMostTokens); }},
      {{"--memory-limit"}, "SIZE", "QUOLL_MEMORY_LIMIT",
       "The most that the whole process may take, such as 12G. Default: what the machine or container has free.",
       [](O o, V v) { o.engine.memory.limit = size(v); }},
      {{"-cram", "--cache-ram"}, "SIZE", "LLAMA_ARG_CACHE_RAM",
       "Memory for the prompt cache, in MiB or with a unit; -1 for all that is left. Default: four times the context's, from 256M to 8G.",
       set_cache_ram},
      {{"--cache-prompt"}, "", "LLAMA_ARG_CACHE_PROMPT",
       "Reuse what earlier requests computed. On by default; --no-cache-prompt turns it off.",
       [](O o, V v) { o.engine.cache_prompt = v.boolean(); }},
    }},
    {"Prompt cache on disk", kServe, {
      {{"--cache-disk"}, "SIZE", "QUOLL_CACHE_DISK",
       "The most that it may take; 0 turns it off. Default: 16G.",
       [](O o, V v) { o.engine.cache.disk_bytes = size(v); }},
      {{"--cache-dir"}, "PATH", "QUOLL_CACHE_DIR",
       "Its folder. Default: quoll/prompts in $XDG_CACHE_HOME or ~/.cache.",
       [](O o, V v) { o.engine.cache.folder = expand_path(nonempty(v)); }},
    }},
  };
  // clang-format on
}

}  // namespace quoll::flags
