#pragma once

#include <string>
#include <vector>

#include "text/tokenizer_spec.h"
#include "text/utf8.h"

namespace quoll {

// Ids 0 to 255 are the bytes. The family's tags and `words` follow; only the tags come out of encode().
inline Tokenizer small_tokenizer(const std::vector<std::string>& words = {}) {
  TokenizerSpec spec;
  char32_t unprintable = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    append_utf8(spec.tokens.emplace_back(), printable ? byte : unprintable++);
  }
  for (const std::string& word : words) {
    std::string spelling;
    for (const unsigned char byte : word) spelling += spec.tokens[byte];
    spec.tokens.push_back(spelling);
  }
  spec.kinds.assign(spec.tokens.size(), TokenKind::kOrdinary);
  for (const std::string tag :
       {"<think>", "</think>", "<tool_call>", "</tool_call>", "<|im_start|>", "<|im_end|>"}) {
    spec.tokens.push_back(tag);
    spec.kinds.push_back(tag.starts_with("<|") ? TokenKind::kControl : TokenKind::kUserDefined);
  }
  spec.eos = static_cast<Token>(spec.tokens.size() - 1);
  return Tokenizer(spec);
}

}  // namespace quoll
