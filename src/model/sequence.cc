#include "model/sequence.h"

#include <algorithm>

#include "base/units.h"

namespace quoll {

bool Sequence::rewind(size_t length) {
  if (length == 0) {
    *this = {};
    return true;
  }
  if (length > length_ || (recurrent_ != nullptr && length != length_)) return false;
  length_ = length;
  provisional_ = 0;
  pages_.resize(std::min(pages_.size(), ceil_div(length, kPageTokens)));
  return true;
}

}  // namespace quoll
