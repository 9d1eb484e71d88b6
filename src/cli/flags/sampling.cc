// The defaults by which tokens are chosen.
#include "cli/flags/groups.h"

namespace quoll::flags {
namespace {

void set_seed(Options& options, const Value& value) {
  const int64_t seed = integer(value, -1, INT64_MAX);
  const bool random = seed == -1 || seed == UINT32_MAX;  // llama-server reports -1 as unsigned
  options.engine.sampling.set(&Sampling::seed, random ? std::nullopt : std::optional<uint64_t>(seed));
}

}  // namespace

Groups sampling_flags() {
  // clang-format off
  return {
    {"Sampling defaults, in place of the model's published settings", kGenerating, {
      {{"--temp", "--temperature"}, "X", "LLAMA_ARG_TEMPERATURE",
       "Higher is more random; 0 always takes the best token.",
       [](O o, V v) { o.engine.sampling.set(&Sampling::temperature, number(v, 0, 1000)); }},
      {{"--top-k"}, "N", "LLAMA_ARG_TOP_K",
       "Keep the N best tokens; 0 keeps all.",
       [](O o, V v) { o.engine.sampling.set(&Sampling::top_k, integer(v, -1, kMostTokens)); }},
      {{"--top-p"}, "X", "LLAMA_ARG_TOP_P",
       "Keep the best tokens that add up to this probability; 1 keeps all.",
       [](O o, V v) { o.engine.sampling.set(&Sampling::top_p, number(v, 0, 1)); }},
      {{"--min-p"}, "X", "LLAMA_ARG_MIN_P",
       "Keep tokens with at least this share of the best one's probability; 0 keeps all.",
       [](O o, V v) { o.engine.sampling.set(&Sampling::min_p, number(v, 0, 1)); }},
      {{"-s", "--seed"}, "N", "LLAMA_ARG_SEED",
       "Makes sampling repeatable. Default: -1, a new seed for each request.",
       set_seed},
    }},
  };
  // clang-format on
}

}  // namespace quoll::flags
