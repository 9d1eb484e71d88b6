#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace quoll {

// How the next token is chosen. The filters apply in the order top-k, top-p, min-p, and the
// temperature last, as in llama-server.
struct Sampling {
  double temperature = 1;        // 0 or less: always the best token
  int64_t top_k = 0;             // 0 or less: off
  double top_p = 1;              // 1 or more: off
  double min_p = 0;              // 0 or less: off
  std::optional<uint64_t> seed;  // none: a new one for each request
};

// Settings from one source (the model's files, flags or a request), which replace those beneath it.
struct SamplingOverrides {
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<uint64_t> seed;

  Sampling over(const Sampling& base) const {
    return {temperature.value_or(base.temperature), top_k.value_or(base.top_k), top_p.value_or(base.top_p),
            min_p.value_or(base.min_p), seed ? seed : base.seed};
  }
};

}  // namespace quoll
