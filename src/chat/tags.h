// The tags of the family's replies, and a way to match them in text that is still arriving.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "base/strings.h"

namespace quoll::tags {

constexpr std::string_view kWhiteSpace = " \t\r\n";
constexpr std::string_view kThink = "<think>";
constexpr std::string_view kThinkEnd = "</think>";
constexpr std::string_view kCall = "<tool_call>";
constexpr std::string_view kCallEnd = "</tool_call>";
constexpr std::string_view kFunction = "<function";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kSlashlessFunctionEnd = "<function>";
constexpr std::string_view kParameter = "<parameter";
constexpr std::string_view kParameterEnd = "</parameter>";

// What stands between thinking and the answer.
inline std::string_view end_of_thinking(bool bare_tags) { return bare_tags ? kThinkEnd : "\n</think>\n\n"; }

inline size_t span_of(std::string_view text, std::string_view letters) {
  return std::min(text.find_first_not_of(letters), text.size());
}

// Tries patterns on the text that has arrived. Where more text could change an answer it sets `starved`,
// and the parser then acts on none of the answers. That is why the cutting of the text does not matter.
class Lookahead {
 public:
  Lookahead(std::string_view text, bool ended, bool& starved)
      : text_(text), ended_(ended), starved_(&starved) {}

  size_t taken() const { return taken_; }

  bool sees(std::string_view word) const {
    if (rest().size() < word.size() && word.starts_with(rest())) ran_out();
    return rest().starts_with(word);
  }

  bool take(std::string_view word) {
    if (!sees(word)) return false;
    taken_ += word.size();
    return true;
  }

  bool at_end() const {
    if (rest().empty()) ran_out();
    return rest().empty();
  }

  // Only if nothing but white space follows.
  bool take_last(std::string_view word) {
    Lookahead ahead = *this;
    return ahead.take(word) && ahead.skip().at_end() && take(word);
  }

  Lookahead& skip(std::string_view letters = kWhiteSpace) {
    taken_ += span_of(rest().substr(0, kMaxGap), letters);
    return *this;
  }

  // The name in <tag=name>. It may be quoted, be given as name="...", or lack the bracket before its line
  // ends.
  std::optional<std::string> take_named(std::string_view tag) {
    Lookahead ahead = *this;
    if (!ahead.take(tag) || !(ahead.take("=") || ahead.take(" name="))) return std::nullopt;
    const std::string_view line = ahead.rest().substr(0, kMaxName);
    const size_t end = line.find_first_of("<>\n");
    if (end == std::string_view::npos && line.size() < kMaxName) ran_out();
    if (end == std::string_view::npos || line[end] == '<') return std::nullopt;
    std::string_view name = trimmed(line.substr(0, end));
    if (name.size() >= 2 && (name[0] == '"' || name[0] == '\'') && name.back() == name[0])
      name = name.substr(1, name.size() - 2);
    if (name.empty()) return std::nullopt;
    taken_ = ahead.taken_ + end + (line[end] == '>' ? 1 : 0);
    return std::string(name);
  }

  bool sees_named(std::string_view tag) const { return Lookahead(*this).take_named(tag).has_value(); }

  // <parameter>, <parameter=>, or <parameter= at the end of a line.
  bool take_nameless_parameter() {
    Lookahead ahead = *this;
    if (!ahead.take(kParameter)) return false;
    const bool has_equals = ahead.take("=");
    if (!ahead.skip(" ").take(">") && !(has_equals && ahead.sees("\n"))) return false;
    taken_ = ahead.taken_;
    return true;
  }

  // What stands between `opening` and the bracket. A closing tag may lack that before its line ends.
  std::optional<std::string_view> take_tag(std::string_view opening) {
    if (!sees(opening)) return std::nullopt;
    const std::string_view line = rest().substr(opening.size(), kMaxName);
    const size_t end = line.find_first_of("<>\n");
    if (end == std::string_view::npos && line.size() < kMaxName) ran_out();
    if (end == std::string_view::npos || line[end] == '<' || (line[end] == '\n' && opening != "</"))
      return std::nullopt;
    taken_ += opening.size() + end + (line[end] == '>' ? 1 : 0);
    return line.substr(0, end);
  }

  // The name in a closing tag that is none of a reply's own.
  std::optional<std::string_view> take_other_closing() {
    for (const std::string_view own : {kThinkEnd, kCallEnd, kFunctionEnd, kParameterEnd})
      if (sees(own)) return std::nullopt;
    return take_tag("</");
  }

  // What can follow a complete call.
  bool sees_end_of_call() const {
    return at_end() || sees(kCall) || sees(kThinkEnd) || sees_named(kFunction);
  }

 private:
  // These bound what is looked at again for each new piece of text.
  static constexpr size_t kMaxGap = 256;  // white space between two tags
  static constexpr size_t kMaxName = 256;

  std::string_view rest() const { return text_.substr(taken_); }
  void ran_out() const { *starved_ = *starved_ || !ended_; }

  std::string_view text_;
  size_t taken_ = 0;
  bool ended_;
  bool* starved_;
};

}  // namespace quoll::tags
