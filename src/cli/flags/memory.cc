// Contexts, the prompt cache and the memory that they take.
#include "cli/flags/groups.h"
#include "hub/settings.h"

namespace quoll::flags {
namespace {

void set_cache_ram(Options& options, const Value& value) {
  options.engine.cache.fills_memory = trimmed(value.text) == "-1";
  options.engine.cache.ram_bytes =
      options.engine.cache.fills_memory ? std::nullopt : std::optional(size(value));
}

void set_cache_ttl(Options& options, const Value& value) {
  constexpr int64_t kUnitSeconds[] = {1, 60, 3600, 86400}, kMaxSeconds = int64_t{36500} * 86400;
  std::string_view text = trimmed(value.text);
  options.engine.cache.ttl.reset();
  if (text == "-1") return;
  const size_t unit = text.empty() ? text.npos : std::string_view("smhd").find(text.back());
  if (unit != text.npos) text.remove_suffix(1);
  const int64_t seconds = unit == text.npos ? 1 : kUnitSeconds[unit];
  const int64_t number = parse_integer<int64_t>(text).value_or(0);
  if (number < 1 || number > kMaxSeconds / seconds)
    refuse(value, "a time from 1s to 36500d, such as 90m or 12h, or -1 for no limit");
  options.engine.cache.ttl = std::chrono::seconds(number * seconds);
}

}  // namespace

Groups memory_flags() {
  // clang-format off
  return {
    {"Context and memory", kGenerating | kPlan, {
      {{"-c", "--ctx-size"}, "TOKENS", "LLAMA_ARG_CTX_SIZE",
       "Tokens that the requests in progress share; one may use them all. Default: 0, the most that the model and the memory allow.",
       [](O o, V v) { o.engine.context = count(v, 0, kMaxTokenCount); }},
      {{"-cram", "--cache-ram"}, "SIZE", "LLAMA_ARG_CACHE_RAM",
       "Memory for the prompt cache, in MiB or with a unit; -1 for all that is left. Default: four times the context's, from 256M to 8G.",
       set_cache_ram},
      {{"--cache-prompt"}, "", "LLAMA_ARG_CACHE_PROMPT",
       "Reuse what earlier requests computed. On by default; --no-cache-prompt turns it off.",
       [](O o, V v) { o.engine.cache_prompt = v.boolean(); }},
    }},
    {"Small machines", kComputing, {
      {{"--memory-limit"}, "SIZE", "QUOLL_MEMORY_LIMIT",
       "The most that the whole process may take, such as 12G. Default: what the machine or container has free.",
       [](O o, V v) { o.engine.memory.limit = size(v); }},
      {{"--expert-cache"}, "SIZE", "QUOLL_EXPERT_CACHE",
       "Read experts from disk, and keep this much of them. Default: only if they do not fit, and then all that is left.",
       [](O o, V v) { o.engine.memory.expert_cache = size(v); }},
    }},
    {"Prompt cache and API keys", kServe, {
      {{"--cache-shared"}, "", "QUOLL_CACHE_SHARED",
       "Let API keys reuse each other's prompts. A client can then confirm a guess at what another has sent.",
       [](O o, V v) { o.server.keys_share_cache = v.boolean(); }},
    }},
    {"Prompt cache on disk", kServe, {
      {{"--cache-disk"}, "SIZE", "QUOLL_CACHE_DISK",
       "The most that it may take; 0 turns it off. Default: 16G.",
       [](O o, V v) { o.engine.cache.disk_bytes = size(v); }},
      {{"--cache-ttl"}, "TIME", "QUOLL_CACHE_TTL",
       "Remove entries that have not been used for this long, in seconds or with m, h or d; -1 keeps them. Default: 7d.",
       set_cache_ttl},
    }},
    {"Prompt cache's folder", kServe | kCache, {
      {{"--cache-dir"}, "PATH", "QUOLL_CACHE_DIR",
       "The folder of the prompt cache on disk. Default: quoll/prompts in $XDG_CACHE_HOME or ~/.cache.",
       [](O o, V v) { o.engine.cache.folder = expand_path(nonempty(v)); }},
    }},
    {"Clearing the prompt cache", kCache, {
      {{"--clear"}, "", "",
       "Remove the cached prompts from the folder. A running server keeps those that it has in memory.",
       [](O o, V v) { o.clear_cache = v.boolean(); }},
    }},
  };
  // clang-format on
}

}  // namespace quoll::flags
