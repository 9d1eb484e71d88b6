#pragma once

#include <csetjmp>

namespace quoll {

// libjpeg and libpng leave a failed call by longjmp. Returns false if `calls` did so. That skips
// destructors, so no variable of its own may have one.
template <class Calls>
bool completes(std::jmp_buf& landing, const Calls& calls) {
  if (setjmp(landing) != 0) return false;
  calls();
  return true;
}

}  // namespace quoll
