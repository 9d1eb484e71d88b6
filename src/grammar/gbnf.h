#pragma once

#include <memory>
#include <string_view>

namespace quoll {

struct Grammar;
class Tokenizer;

// Compiles llama.cpp's GBNF, starting at the rule "root". Throws kInvalidInput, with the line and column,
// for bad syntax, an undefined rule, left recursion, or a grammar past the limits. Without a tokenizer, a
// grammar that names tokens (<think>, <[42]>) is refused.
std::shared_ptr<const Grammar> compile_gbnf(std::string_view text, const Tokenizer* tokenizer = nullptr);

}  // namespace quoll
