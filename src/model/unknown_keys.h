#pragma once

#include <string_view>

#include "formats/metadata.h"

namespace quoll {

// For a family whose published files may hold more than Quoll knows. Throws if a key starts with `section`
// and its rest is not among the words of `known`, where one that ends in a dot stands for all below it.
void refuse_unknown_keys(const Metadata& metadata, std::string_view section, std::string_view known);

}  // namespace quoll
