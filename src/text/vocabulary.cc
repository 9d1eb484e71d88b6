#include "text/vocabulary.h"

#include <array>
#include <bit>

#include "base/error.h"
#include "base/search.h"
#include "text/utf8.h"

namespace quoll {
namespace {

constexpr size_t kLongestPiece = 512;  // bounds the work for each byte of a text in WordPiece and Unigram

// Replies are parsed by these, so they are shown even where a file marks them as special.
constexpr std::string_view kReplyTags[] = {"<think>", "</think>", "<tool_call>", "</tool_call>"};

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
    if (kinds_[id] == TokenKind::kControl && contains(kReplyTags, spec.tokens[id]))
      kinds_[id] = TokenKind::kUserDefined;
    if (kinds_[id] == TokenKind::kOrdinary && spec.is_bpe()) {
      append_spelled_bytes(pieces_, spec.tokens[id]);
    } else if (kinds_[id] != TokenKind::kUnused) {
      if (find_invalid_utf8(spec.tokens[id])) {
        throw Error(Code::kBadFile, "{}: the token {} is not valid UTF-8. Download the model again.",
                    spec.origin, id);
      }
      if (!spec.is_bpe() && spec.tokens[id].size() > kLongestPiece) {
        throw Error(Code::kBadFile, "{}: the token {} has over {} bytes. Download the model again.",
                    spec.origin, id, kLongestPiece);
      }
      pieces_ += spec.tokens[id];
    }
    offsets_.push_back(pieces_.size());
  }

  ordinary_.assign(std::bit_ceil(2 * size()), kNone);
  for (Token token = 0; token < std::ssize(kinds_); ++token) {
    if (piece(token).empty()) continue;
    if (kind(token) != TokenKind::kOrdinary) {
      added_.emplace(piece(token), token);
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

std::optional<Token> Vocabulary::find_added(std::string_view text) const {
  const auto found = added_.find(text);
  return found == added_.end() ? std::nullopt : std::optional(found->second);
}

PieceTrie Vocabulary::ordinary_trie() const {
  std::vector<PieceTrie::Entry> entries;
  entries.reserve(size());
  for (auto token = static_cast<Token>(size()); token-- > 0;) {
    if (kind(token) == TokenKind::kOrdinary) entries.push_back({piece(token), token});
  }
  return PieceTrie(std::move(entries));
}

}  // namespace quoll
