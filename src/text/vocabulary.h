#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/token.h"
#include "text/tokenizer_spec.h"

namespace quoll {

// Appends the bytes that an ordinary token's spelling stands for: "Ġa" gives " a".
void append_spelled_bytes(std::string& bytes, std::string_view spelling);

// Each token's bytes and kind, and the way back from bytes to tokens.
class Vocabulary {
 public:
  struct Match {
    Token token;
    size_t size;
  };

  explicit Vocabulary(const TokenizerSpec& spec);

  size_t size() const { return kinds_.size(); }
  TokenKind kind(Token token) const;
  std::string_view piece(Token token) const;

  std::optional<Token> find_ordinary(std::string_view bytes) const;
  std::optional<Token> find_added(std::string_view text) const;

  // The longest added token that `text` starts with.
  std::optional<Match> match_added(std::string_view text) const;
  bool starts_added(char byte) const { return starts_added_[static_cast<uint8_t>(byte)]; }

 private:
  static constexpr Token kNone = -1;

  size_t slot_of(std::string_view bytes) const;
  void index_added(Token token);

  std::string pieces_;
  std::vector<size_t> offsets_;  // into pieces_; one more than there are tokens
  std::vector<TokenKind> kinds_;
  std::vector<Token> ordinary_;  // a hash table by piece, with linear probing

  // A trie of the added tokens. An edge's key is its node times 256 plus its byte; the root is node 0.
  std::unordered_map<size_t, size_t> edges_;
  std::vector<Token> node_tokens_{kNone};
  std::array<bool, 256> starts_added_{};
};

}  // namespace quoll
