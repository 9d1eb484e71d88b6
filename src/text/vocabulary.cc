#include "text/vocabulary.h"

#include <bit>

#include "base/error.h"
#include "text/utf8.h"

namespace quoll {
namespace {

// Visible Latin-1 characters stand for their own byte, and U+0100 upward for the other 68 bytes in
// order. -1 where a character stands for none.
constexpr auto kByteOfLetter = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  size_t stand_in = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
    bytes[visible ? static_cast<size_t>(byte) : stand_in++] = byte;
  }
  return bytes;
}();

}  // namespace

void append_spelled_bytes(std::string& bytes, std::string_view spelling) {
  const size_t start = bytes.size();
  for (std::string_view rest = spelling; !rest.empty();) {
    const Utf8Character letter = first_character(rest);
    if (letter.code >= kByteOfLetter.size() || kByteOfLetter[letter.code] < 0) {
      bytes.replace(start, std::string::npos, spelling);  // plain text, which is how tokenizers decodes it
      return;
    }
    bytes += static_cast<char>(kByteOfLetter[letter.code]);
    rest.remove_prefix(letter.size);
  }
}

Vocabulary::Vocabulary(const TokenizerSpec& spec) : kinds_(spec.kinds) {
  if (size() == 0 || size() > kMaxVocabulary) {
    throw Error(Code::kBadFile, "{}: the vocabulary has {} tokens, not 1 to {}. Download the model again.",
                spec.origin, size(), kMaxVocabulary);
  }
  offsets_.reserve(size() + 1);
  offsets_.push_back(0);
  for (size_t id = 0; id < size(); ++id) {
    if (kinds_[id] == TokenKind::kOrdinary) {
      append_spelled_bytes(pieces_, spec.tokens[id]);
    } else if (kinds_[id] != TokenKind::kUnused) {
      if (find_invalid_utf8(spec.tokens[id])) {
        throw Error(Code::kBadFile, "{}: the added token {} is not valid UTF-8. Download the model again.",
                    spec.origin, id);
      }
      pieces_ += spec.tokens[id];
    }
    offsets_.push_back(pieces_.size());
  }

  ordinary_.assign(std::bit_ceil(2 * size()), kNone);
  for (Token token = 0; token < std::ssize(kinds_); ++token) {
    if (piece(token).empty()) continue;
    if (kind(token) != TokenKind::kOrdinary) {
      index_added(token);
    } else if (Token& slot = ordinary_[slot_of(piece(token))]; slot == kNone) {
      slot = token;
    }
  }
}

TokenKind Vocabulary::kind(Token token) const {
  const auto id = static_cast<size_t>(token);
  return id < size() ? kinds_[id] : TokenKind::kUnused;
}

std::string_view Vocabulary::piece(Token token) const {
  const auto id = static_cast<size_t>(token);
  if (id >= size()) return {};
  return {pieces_.data() + offsets_[id], offsets_[id + 1] - offsets_[id]};
}

size_t Vocabulary::slot_of(std::string_view bytes) const {
  const size_t mask = ordinary_.size() - 1;
  size_t slot = std::hash<std::string_view>{}(bytes)&mask;
  while (ordinary_[slot] != kNone && piece(ordinary_[slot]) != bytes) slot = (slot + 1) & mask;
  return slot;
}

std::optional<Token> Vocabulary::find_ordinary(std::string_view bytes) const {
  const Token token = ordinary_[slot_of(bytes)];
  return token == kNone ? std::nullopt : std::optional(token);
}

void Vocabulary::index_added(Token token) {
  size_t node = 0;
  for (const char byte : piece(token)) {
    const auto [edge, is_new] =
        edges_.try_emplace(node * 256 + static_cast<uint8_t>(byte), node_tokens_.size());
    if (is_new) node_tokens_.push_back(kNone);
    node = edge->second;
  }
  if (node_tokens_[node] == kNone) node_tokens_[node] = token;
  starts_added_[static_cast<uint8_t>(piece(token)[0])] = true;
}

std::optional<Vocabulary::Match> Vocabulary::match_added(std::string_view text) const {
  std::optional<Match> longest;
  size_t node = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto edge = edges_.find(node * 256 + static_cast<uint8_t>(text[at]));
    if (edge == edges_.end()) break;
    node = edge->second;
    if (node_tokens_[node] != kNone) longest = Match{node_tokens_[node], at + 1};
  }
  return longest;
}

std::optional<Token> Vocabulary::find_added(std::string_view text) const {
  const auto match = match_added(text);
  return match && match->size == text.size() ? std::optional(match->token) : std::nullopt;
}

}  // namespace quoll
