#pragma once

#include <string_view>
#include <utility>
#include <vector>

namespace quoll {

// A set of Unicode code points.
class CharSet {
 public:
  using Range = std::pair<char32_t, char32_t>;  // both ends included
  static constexpr char32_t kLast = 0x10FFFF;

  CharSet() = default;
  CharSet(char32_t first, char32_t last) : CharSet(std::vector<Range>{{first, last}}) {}
  explicit CharSet(std::vector<Range> ranges);  // in any order; they may overlap or be empty
  static CharSet of(std::u32string_view characters);
  static CharSet all() { return {0, kLast}; }

  const std::vector<Range>& ranges() const { return ranges_; }  // ascending, with gaps between them
  bool empty() const { return ranges_.empty(); }
  bool contains(char32_t code) const;

  CharSet operator~() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator-(const CharSet& other) const { return ~(~*this | other); }
  bool operator<(const CharSet& other) const { return ranges_ < other.ranges_; }

 private:
  std::vector<Range> ranges_;
};

}  // namespace quoll
