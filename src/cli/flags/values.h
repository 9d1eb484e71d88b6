// Reading a flag's value. Each function throws an error that names the flag and what it takes.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "cli/flags.h"

namespace quoll::flags {

constexpr int64_t kMaxTokenCount = INT32_MAX;

[[noreturn]] void refuse(const Value& value, std::string_view wanted);

int64_t integer(const Value& value, int64_t least, int64_t most);
size_t count(const Value& value, int64_t least, int64_t most);

// Nothing for a number below `least_meant`, by which llama-server's users ask for the default.
std::optional<size_t> count_or_default(const Value& value, int64_t least_meant, int64_t most);

double number(const Value& value, double least, double most);

// "12G" and "12GiB" are binary, as for Docker and systemd, and "12GB" is decimal. llama-server's
// --cache-ram has no unit and counts MiB.
uint64_t size(const Value& value);

const std::string& nonempty(const Value& value);

// The items between separators, trimmed, without the empty ones.
std::vector<std::string> split(std::string_view text, char separator);

// A comma list of at least one item.
std::vector<std::string> list(const Value& value);

template <class T>
T choice(const Value& value, std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string word = ascii_lowercase(trimmed(value.text));
  std::string names;
  for (const auto& [name, meaning] : choices) {
    if (word == name) return meaning;
    if (!names.empty()) names += name == std::prev(choices.end())->first ? " or " : ", ";
    names += name;
  }
  refuse(value, names);
}

}  // namespace quoll::flags
