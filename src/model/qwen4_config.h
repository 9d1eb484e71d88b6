#pragma once

#include "formats/checkpoint.h"
#include "model/config.h"

namespace quoll {

// Adds what Qwen4 has beyond Qwen3.5. Throws for any key of the language model that Quoll does not know,
// since a published file may use one to change the forward pass.
void read_qwen4_config(const Checkpoint& checkpoint, Config& config);

}  // namespace quoll
