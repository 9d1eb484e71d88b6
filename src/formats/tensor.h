#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "formats/encoding.h"

namespace quoll {

// Where a tensor lies in a file. If its type is known, the range has been checked against the file.
struct Tensor {
  std::string type;                    // as the container names it: "Q4_K", "BF16", "U32"
  const Encoding* encoding = nullptr;  // null if the bytes alone do not give values that we can read
  std::vector<size_t> shape;           // outermost dimension first
  std::shared_ptr<const File> file;
  uint64_t offset = 0;
};

using TensorTable = std::map<std::string, Tensor, std::less<>>;

// The product of the dimensions, or nothing if no file could hold so many.
std::optional<uint64_t> element_count(std::span<const size_t> shape);

// Throws unless the file is long enough for the data that its header describes.
void require_file_size(const File& file, uint64_t needed);

// Throws an error for a file that does not start as `format` does, saying what it seems to be.
[[noreturn]] void reject_foreign_file(const File& file, std::string_view format);

// A name taken from a file, shortened and made safe to print.
std::string printable(std::string_view name);

}  // namespace quoll
