// Contexts, the prompt cache and the memory that they take.
#include "cli/flags/groups.h"

namespace quoll::flags {

Groups memory_flags() {
  // clang-format off
  return {
    {"Context and prompt cache", kGenerating, {
      {{"-c", "--ctx-size"}, "TOKENS", "LLAMA_ARG_CTX_SIZE",
       "The longest conversation, prompt plus reply, for each request. Default: 0, the model's own limit.",
       [](O o, V v) { o.engine.context = count(v, 0, kMostTokens); }},
      {{"--cache-prompt"}, "", "LLAMA_ARG_CACHE_PROMPT",
       "Reuse what earlier requests computed. On by default; --no-cache-prompt turns it off.",
       [](O o, V v) { o.engine.cache_prompt = v.boolean(); }},
    }},
  };
  // clang-format on
}

}  // namespace quoll::flags
