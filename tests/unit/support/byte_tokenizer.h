#pragma once

#include "text/tokenizer.h"
#include "text/tokenizer_spec.h"
#include "text/utf8.h"

namespace quoll::test {

// One token for each byte, with the byte as its id.
inline Tokenizer byte_tokenizer() {
  TokenizerSpec spec;
  char32_t unprintable = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    append_utf8(spec.tokens.emplace_back(), printable ? byte : unprintable++);
    spec.kinds.push_back(TokenKind::kOrdinary);
  }
  return Tokenizer(spec);
}

}  // namespace quoll::test
