#include "text/utf8.h"

#include <utf8proc.h>

#include <cstdint>

namespace quoll {
namespace {

// The bytes of the character that starts with `lead`, or 0 if none does.
size_t announced_size(uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

}  // namespace

Utf8Character first_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t size = announced_size(lead);
  if (size == 1) return {lead, 1, true};
  if (size == 0) return {kReplacementCharacter, 1, false};

  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i) {
    const uint8_t byte = i < text.size() ? static_cast<uint8_t>(text[i]) : 0;
    if (byte < low || byte > high) return {kReplacementCharacter, i, false};
    code = code << 6 | (byte & 0x3FU);
    low = 0x80;
    high = 0xBF;
  }
  return {code, size, true};
}

void append_utf8(std::string& text, char32_t code) {
  uint8_t bytes[4];
  text.append(bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(code), bytes));
}

std::optional<size_t> find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = first_character(text.substr(at));
    if (!character.valid) return at;
    at += character.size;
  }
  return std::nullopt;
}

std::string replace_invalid_utf8(std::string_view text) {
  Utf8Decoder decoder;
  std::string valid = decoder.push(text);
  valid += decoder.finish();
  return valid;
}

std::string Utf8Decoder::push(std::string_view bytes) {
  pending_ += bytes;
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const Utf8Character character = first_character(rest);
    const bool unfinished =
        character.size == rest.size() && character.size < announced_size(static_cast<uint8_t>(rest[0]));
    if (unfinished) break;
    append_utf8(text, character.code);
    rest.remove_prefix(character.size);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

std::string Utf8Decoder::finish() {
  std::string text;
  if (has_pending()) append_utf8(text, kReplacementCharacter);
  pending_.clear();
  return text;
}

}  // namespace quoll
