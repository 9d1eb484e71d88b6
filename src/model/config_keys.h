#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "formats/metadata.h"

namespace quoll {

// Far above the family's largest model, and low enough that no product of sizes overflows.
constexpr size_t kMaxLayers = 1024;
constexpr size_t kMaxHeads = 1024;
constexpr size_t kMaxWidth = size_t{1} << 20;
constexpr size_t kMaxContext = size_t{1} << 30;

// A model's keys, which may stand under any of a few prefixes, the first winning.
class ConfigKeys {
 public:
  ConfigKeys(const Metadata& metadata, std::vector<std::string> prefixes)
      : metadata_(metadata), prefixes_(std::move(prefixes)) {}

  bool has(std::string_view key) const { return metadata_.find_any(full(key)) != nullptr; }
  const Metadata::Value* any(std::string_view key) const { return metadata_.find_any(full(key)); }

  template <class T>
  const T* find(std::string_view key) const {
    return metadata_.find<T>(full(key));
  }

  std::string text(std::string_view key, std::string_view fallback) const {
    return has(key) ? *find<std::string>(key) : std::string(fallback);
  }

  size_t size(std::string_view key, size_t most) const {
    return checked(key, metadata_.get<int64_t>(full(key)), most);
  }

  size_t size(std::string_view key, size_t most, size_t fallback) const {
    return has(key) ? size(key, most) : fallback;
  }

  size_t checked(std::string_view key, int64_t value, size_t most) const {
    if (value < 1 || static_cast<size_t>(value) > most)
      reject(key, fmt::format("is {}, outside 1 to {}", value, most));
    return static_cast<size_t>(value);
  }

  // A width that the kernels take 16 lanes at a time.
  size_t lanes(std::string_view key, size_t value) const {
    if (value == 0 || value % 16 != 0)
      refuse(fmt::format("a size of {} from {}, not a multiple of 16", value, key));
    return value;
  }
  size_t lanes(std::string_view key) const { return lanes(key, size(key, kMaxWidth)); }

  double positive(std::string_view key, std::optional<double> fallback = {}) const {
    const std::optional<double> value = has(key) ? metadata_.number(full(key)) : fallback;
    if (!value) reject(key, "is missing");
    if (!std::isfinite(*value) || *value <= 0) reject(key, "is not a positive number");
    return *value;
  }

  [[noreturn]] void reject(std::string_view key, std::string_view fault) const {
    metadata_.reject(full(key), fault);
  }

  [[noreturn]] void refuse(std::string_view feature) const {
    throw Error(Code::kUnsupported,
                "{} describes a model with {}. Quoll runs Qwen3.5 to Qwen3.8 (qwen35, qwen35moe), Qwen4 "
                "(qwen4exp), plain Llama-style models such as SmolLM2, and for retrieval BERT, nomic-bert, "
                "XLM-RoBERTa, Qwen3-Embedding and Qwen3-Reranker; name one of those.",
                metadata_.origin(), feature);
  }

  std::string full(std::string_view key) const {
    for (const std::string& prefix : prefixes_)
      if (std::string name = prefix + std::string(key); metadata_.find_any(name) != nullptr) return name;
    return prefixes_.front() + std::string(key);
  }

 private:
  const Metadata& metadata_;
  std::vector<std::string> prefixes_;
};

}  // namespace quoll
