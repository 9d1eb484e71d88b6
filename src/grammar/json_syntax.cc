#include "grammar/json_syntax.h"

#include <fmt/format.h>

#include <utility>
#include <vector>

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

}  // namespace quoll
