#include "grammar/json_syntax.h"

#include <fmt/format.h>

#include <utility>
#include <vector>

#include "text/utf8.h"

namespace quoll {
namespace {

constexpr uint32_t kMaxIndent = 40;

CharSet unescaped() { return ~CharSet({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}); }

// A surrogate comes only with its partner, and the pair counts as one character.
Symbol any_escape(GrammarBuilder& b) {
  const auto one_of = [&](std::u32string_view characters) { return b.character(CharSet::of(characters)); };
  const Symbol hex = one_of(U"0123456789abcdefABCDEF");
  const Symbol d = one_of(U"dD");
  const Symbol code =
      b.choice({{one_of(U"0123456789abcefABCEF"), hex, hex, hex},
                {d, one_of(U"01234567"), hex, hex},
                {d, one_of(U"89abAB"), hex, hex, b.text("\\u"), d, one_of(U"cdefCDEF"), hex, hex}});
  return b.group({b.text("\\"), b.choice({{one_of(U"\"\\/bfnrt")}, {b.text("u"), code}})});
}

std::string escape_of(char code) {
  constexpr std::string_view kShort = "\"\\\b\f\n\r\t";
  const size_t index = kShort.find(code);
  if (index != std::string_view::npos) return {'\\', "\"\\bfnrt"[index]};
  return fmt::format("\\u{:04x}", static_cast<int>(code));
}

}  // namespace

JsonSyntax::JsonSyntax(GrammarBuilder& builder)
    : builder_(builder),
      space(builder.choice({{},
                            {builder.text(" ")},
                            {builder.repeat(builder.text("\n"), 1, 2),
                             builder.repeat(builder.character(CharSet::of(U" \t")), 0, kMaxIndent)}})),
      comma(builder.group({builder.text(","), space})),
      colon(builder.group({builder.text(":"), builder.optional({builder.text(" ")})})) {}

Symbol JsonSyntax::character(const CharSet& set) {
  if (const auto known = characters_.find(set); known != characters_.end()) return known->second;
  std::vector<Phrase> spellings = {{builder_.character(set - ~unescaped())}};
  if ((~set).empty()) {
    spellings.push_back({any_escape(builder_)});
  } else {
    const CharSet escaped = set - unescaped();
    for (const auto& [first, last] : escaped.ranges())
      for (char32_t code = first; code <= last; ++code)
        spellings.push_back({builder_.text(escape_of(static_cast<char>(code)))});
  }
  return characters_[set] = builder_.choice(std::move(spellings));
}

Symbol JsonSyntax::quoted(Symbol characters) {
  return builder_.group({builder_.text("\""), characters, builder_.text("\"")});
}

// Follows a trie of the names, until the string stops short of one or leaves them all.
Symbol JsonSyntax::string_other_than(const std::set<std::string>& names) {
  const Symbol anything = builder_.repeat(character(CharSet::all()), 0, kUnbounded);
  if (names.empty()) return quoted(anything);

  struct Node {
    Symbol rule;
    std::map<char32_t, size_t> children;
    bool is_name = false;
  };
  std::vector<Node> nodes = {{builder_.rule()}};
  for (std::string_view name : names) {
    size_t node = 0;
    while (!name.empty()) {
      const Utf8Character next = first_character(name);
      name.remove_prefix(next.size);
      node = nodes[node].children.try_emplace(next.code, nodes.size()).first->second;
      if (node == nodes.size()) nodes.push_back({builder_.rule()});
    }
    nodes[node].is_name = true;
  }
  for (const Node& node : nodes) {
    std::u32string taken;
    for (const auto& [code, child] : node.children) {
      taken += code;
      builder_.add(node.rule, {character({code, code}), nodes[child].rule});
    }
    builder_.add(node.rule, {character(~CharSet::of(taken)), anything});
    if (!node.is_name) builder_.add(node.rule, {});
  }
  return quoted(nodes[0].rule);
}

}  // namespace quoll
