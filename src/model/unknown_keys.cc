#include "model/unknown_keys.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "base/error.h"
#include "formats/tensor.h"

namespace quoll {

void refuse_unknown_keys(const Metadata& metadata, std::string_view section, std::string_view known) {
  std::istringstream list{std::string(known)};
  const std::vector<std::string> words{std::istream_iterator<std::string>(list), {}};
  for (const auto& entry : metadata.all()) {
    std::string_view key = entry.first;
    if (!key.starts_with(section)) continue;
    key.remove_prefix(section.size());
    for (const std::string_view nesting : {"text_config.", "rope_parameters.", "rope_scaling."})
      if (key.starts_with(nesting)) key.remove_prefix(nesting.size());
    const auto covers = [&](const std::string& word) {
      return word.ends_with('.') ? key.starts_with(word) : key == word;
    };
    if (std::ranges::any_of(words, covers)) continue;
    const auto* text = std::get_if<std::string>(metadata.find_any(entry.first));
    if (text == nullptr || *text != "ignore")
      throw Error(Code::kUnsupported,
                  "{0} has the key {1}, which Quoll does not know and which may change the model's results. "
                  "Update Quoll; or if the key is harmless, add --override-kv {1}=str:ignore.",
                  metadata.origin(), printable(entry.first));
  }
}

}  // namespace quoll
