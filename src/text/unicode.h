#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace quoll {

// What the classes \p{L}, \p{M}, \p{N} and \s of a regular expression say about a character.
enum class CharacterClass : uint8_t { kLetter, kMark, kNumber, kSpace, kOther };

CharacterClass classify(char32_t code);

// False for control, format, separator, private and unassigned characters, as in Python.
bool is_printable(char32_t code);

// One character for one: "ß" stays as it is.
char32_t to_upper(char32_t code);
char32_t to_lower(char32_t code);

// Normalization Form C of valid UTF-8.
std::string to_nfc(std::string_view text);

}  // namespace quoll
