#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace quoll {

// A way to cut text into the words inside which tokens merge.
enum class Split {
  kQwen35,  // combining marks belong to the letters around them
  kQwen2,   // the same, but marks count as symbols
  kGpt2,
  kDigits,  // each digit alone; the text between digits stays whole
};

// The split that a regular expression in tokenizer.json spells, if it is one of ours.
std::optional<Split> find_split(std::string_view expression);

// The bytes in the first word of `text`, which is valid UTF-8 and not empty.
size_t first_word_size(Split split, std::string_view text);

}  // namespace quoll
