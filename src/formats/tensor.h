#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/file.h"

namespace quoll {

struct Encoding;

// Where a tensor lies in a file. The range has been checked against the file's size.
struct Tensor {
  std::string type;                    // as the container names it: "Q4_K", "BF16", "U32"
  const Encoding* encoding = nullptr;  // null if the bytes alone do not give values that we can read
  std::vector<size_t> shape;           // outermost dimension first
  std::shared_ptr<const File> file;
  uint64_t offset = 0;
};

using TensorTable = std::map<std::string, Tensor, std::less<>>;

}  // namespace quoll
