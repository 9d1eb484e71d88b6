#pragma once

#include <cstddef>
#include <map>
#include <span>

#include "base/token.h"
#include "engine/cache/snapshot.h"

namespace quoll {

class Tokenizer;

// Positions in a prompt that deserve a snapshot, each as the number of tokens before it.
using Landmarks = std::map<size_t, Worth>;

// A position that is named twice keeps the greater worth.
void add_landmark(Landmarks& landmarks, size_t position, Worth worth);

// Where the next prompts are likely to part from this one. All lie before its last token.
Landmarks find_landmarks(std::span<const Token> prompt, const Tokenizer& tokenizer);

}  // namespace quoll
