#include "formats/tensor.h"

#include <algorithm>

#include "base/error.h"

namespace quoll {

std::optional<uint64_t> element_count(std::span<const size_t> shape) {
  constexpr uint64_t kMax = uint64_t{1} << 48;
  uint64_t count = 1;
  for (const size_t dimension : shape)
    if (__builtin_mul_overflow(count, dimension, &count) || count > kMax) return std::nullopt;
  return count;
}

void require_file_size(const File& file, uint64_t needed) {
  if (file.size() < needed)
    throw Error(Code::kBadFile,
                "{} is cut short: its header describes {} bytes, and the file has {}. Download it again.",
                file.path().string(), needed, file.size());
}

void reject_foreign_file(const File& file, std::string_view format) {
  std::string start(std::min<uint64_t>(file.size(), 64), '\0');
  file.read(0, {reinterpret_cast<uint8_t*>(start.data()), start.size()});
  const size_t first_mark = start.find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  std::string_view finding = "its first bytes are of some other format. Name a GGUF file or a model's folder";
  if (start.empty())
    finding = "it is empty (0 bytes). Download it again";
  else if (start.starts_with("version https://git-lfs"))
    finding = "it is a Git LFS pointer. Run `git lfs pull`, or download the model with `quoll pull`";
  else if (first_mark != std::string::npos && start[first_mark] == '<')
    finding = "it is an HTML page, probably saved by a failed download. Download it again";
  else if (start.size() < 8)
    finding = "it is cut short after a few bytes. Download it again";
  else if (start.starts_with("PK"))
    finding = "it is a zip archive or a PyTorch pickle. Use the model's GGUF or safetensors files";
  throw Error(Code::kBadFile, "{} is not a {} file: {}.", file.path().string(), format, finding);
}

std::string printable(std::string_view name) {
  std::string shown(name.substr(0, 160));
  std::ranges::replace_if(
      shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

}  // namespace quoll
