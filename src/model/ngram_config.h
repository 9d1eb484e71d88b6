#pragma once

#include "formats/checkpoint.h"
#include "model/config.h"
#include "model/config_keys.h"

namespace quoll {

// Qwen4's n-gram tables, if any. A hash has the constants that the files hold, or else those that its seed
// gives.
NgramShape read_ngram_shape(const Checkpoint& checkpoint, const ConfigKeys& keys, const Config& config);

}  // namespace quoll
