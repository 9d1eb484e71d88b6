#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace quoll {

constexpr uint64_t kMiB = uint64_t{1} << 20;

constexpr size_t ceil_div(size_t value, size_t step) { return (value + step - 1) / step; }
constexpr size_t round_up(size_t value, size_t step) { return ceil_div(value, step) * step; }

// A size for people to read, in decimal units: "22.4 GB".
std::string format_bytes(uint64_t bytes);

}  // namespace quoll
