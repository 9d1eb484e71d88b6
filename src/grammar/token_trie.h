#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace quoll {

// The tokens that put text into a reply, by their bytes. Nodes lie in depth-first order, so a walk reads
// straight through memory and jumps over what it rejects.
struct TokenTrie {
  struct Node {
    uint32_t after;  // the first node that is not below this one
    Token token;     // the one that ends here, or kNone
    uint16_t depth;  // bytes before this one
    uint8_t byte;
  };
  static constexpr Token kNone = -1;

  // `rows` is the number of logits.
  TokenTrie(Tokenizer model_tokenizer, size_t rows);

  // Empty for a token that is not in the trie.
  std::string_view text(Token token) const;

  Tokenizer tokenizer;
  size_t vocabulary;
  std::vector<Node> nodes;
  size_t longest = 0;  // of the texts
};

}  // namespace quoll
