#include "formats/metadata.h"

#include "base/error.h"

namespace quoll {

const Metadata::Value* Metadata::find_any(std::string_view key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? nullptr : &found->second;
}

std::optional<double> Metadata::number(std::string_view key) const {
  if (const auto* integer = std::get_if<int64_t>(find_any(key))) return static_cast<double>(*integer);
  if (const auto* real = find<double>(key)) return *real;
  return std::nullopt;
}

void Metadata::reject(std::string_view key, std::string_view fault) const {
  throw Error(Code::kBadFile, "{}: the key {} {}. Download or convert the model again.", origin_, key, fault);
}

}  // namespace quoll
