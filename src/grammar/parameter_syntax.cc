#include "grammar/parameter_syntax.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>

namespace quoll {
namespace {

// Each has "<" as its first character and nowhere else, so a partial match never overlaps another.
constexpr std::string_view kTags[] = {"<parameter=", "</parameter>", "<function=", "</function>",
                                      "</tool_call>"};

// In order: "", "<", and the longer ones.
std::vector<std::string_view> beginnings_of_tags() {
  std::set<std::string_view> beginnings;
  for (const std::string_view tag : kTags)
    for (size_t size = 0; size < tag.size(); ++size) beginnings.insert(tag.substr(0, size));
  return {beginnings.begin(), beginnings.end()};
}

}  // namespace

Symbol ParameterSyntax::text_without_tags(uint32_t min) {
  const std::vector<std::string_view> beginnings = beginnings_of_tags();
  for (size_t needed = rules_.size(); needed <= min; ++needed) {
    rules_.emplace_back(beginnings.size());
    for (Symbol& rule : rules_[needed]) rule = builder_.rule();
    const std::vector<Symbol>& next = rules_[needed == 0 ? 0 : needed - 1];

    for (size_t i = 0; i < beginnings.size(); ++i) {
      const Symbol rule = rules_[needed][i];
      std::set<char32_t> onward = {'<'};
      for (const std::string_view tag : kTags)
        if (tag.starts_with(beginnings[i])) onward.insert(tag[beginnings[i].size()]);
      for (const char32_t code : onward) {
        const std::string read = code == '<' ? "<" : std::string(beginnings[i]) + static_cast<char>(code);
        const size_t index = std::find(beginnings.begin(), beginnings.end(), read) - beginnings.begin();
        if (index < beginnings.size()) builder_.add(rule, {builder_.character({code, code}), next[index]});
      }
      builder_.add(rule,
                   {builder_.character(~CharSet::of(std::u32string(onward.begin(), onward.end()))), next[0]});
      if (needed == 0) builder_.add(rule, {});
    }
  }
  return rules_[min][0];
}

}  // namespace quoll
