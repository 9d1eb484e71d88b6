#include "grammar/token_trie.h"

#include <algorithm>
#include <utility>

namespace quoll {

std::string_view TokenTrie::text(Token token) const {
  if (tokenizer.kind(token) == TokenKind::kControl || tokenizer.is_end(token)) return {};
  const std::string_view piece = tokenizer.piece(token);
  return piece.size() <= UINT16_MAX ? piece : std::string_view();
}

TokenTrie::TokenTrie(Tokenizer model_tokenizer, size_t rows)
    : tokenizer(std::move(model_tokenizer)), vocabulary(rows) {
  std::vector<std::pair<std::string_view, Token>> entries;
  for (Token token = 0; static_cast<size_t>(token) < vocabulary; ++token)
    if (const std::string_view bytes = text(token); !bytes.empty()) entries.emplace_back(bytes, token);
  std::sort(entries.begin(), entries.end());

  std::vector<size_t> path;  // the nodes of the previous text
  const auto leave_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back())
      nodes[path.back()].after = static_cast<uint32_t>(nodes.size());
  };
  for (const auto& [bytes, token] : entries) {
    // The last byte always gets a node, even if another token has the same text.
    size_t shared = 0;
    while (shared < path.size() && shared + 1 < bytes.size() &&
           nodes[path[shared]].byte == static_cast<uint8_t>(bytes[shared]))
      ++shared;
    leave_to(shared);
    for (size_t depth = shared; depth < bytes.size(); ++depth) {
      path.push_back(nodes.size());
      nodes.push_back({0, kNone, static_cast<uint16_t>(depth), static_cast<uint8_t>(bytes[depth])});
    }
    nodes.back().token = token;
    longest = std::max(longest, bytes.size());
  }
  leave_to(0);
  nodes.shrink_to_fit();
}

}  // namespace quoll
