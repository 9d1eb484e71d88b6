#pragma once

#include "engine/sampling.h"
#include "formats/checkpoint.h"
#include "model/config.h"

namespace quoll {

// The settings in the model's files, and its family's where they have none. Never greedy, because
// these models then fall into loops.
Sampling published_sampling(const Checkpoint& checkpoint, const Config& config);

}  // namespace quoll
