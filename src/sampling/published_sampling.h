#pragma once

#include "formats/checkpoint.h"
#include "model/config.h"
#include "sampling/sampling.h"

namespace quoll {

struct SamplingByMode {
  Sampling general;  // thinking, and text that is no chat
  Sampling coding;   // thinking, with tools
  Sampling direct;   // not thinking

  Sampling for_chat(bool thinking, bool with_tools) const {
    Sampling sampling = direct;
    if (thinking) sampling = with_tools ? coding : general;
    sampling.count_reply_only = true;
    return sampling;
  }
};

// The family's published settings, under those in the model's files, under `flags`. Never greedy unless
// the flags say so, because these models then fall into loops.
SamplingByMode published_sampling(const Checkpoint& checkpoint, const Config& config,
                                  const SamplingOverrides& flags);

}  // namespace quoll
