#pragma once

#include <string>

#include "engine/engine.h"

namespace quoll {

// Answers messages from standard input until it ends. Answers go to standard output; prompts,
// thinking and notes go to standard error.
void run_chat(Engine& engine, const std::string& system_prompt);

}  // namespace quoll
