#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "base/token.h"
#include "engine/cache/snapshot.h"

namespace quoll {

class Tokenizer;

// Positions in a prompt that deserve a snapshot, each as the number of tokens before it.
using CheckpointPositions = std::map<size_t, Priority>;

// A position that is named twice keeps the higher priority.
void add_checkpoint(CheckpointPositions& checkpoints, size_t position, Priority priority);

// Where the next prompts are likely to part from this one. All lie before its last token.
CheckpointPositions find_checkpoints(std::span<const Token> prompt, const Tokenizer& tokenizer);

}  // namespace quoll
