#include "base/descriptor_limit.h"

#include <sys/resource.h>

#include <algorithm>

namespace quoll {
namespace {

rlimit descriptor_limits() {
  rlimit limits{};
  ::getrlimit(RLIMIT_NOFILE, &limits);
  return limits;
}

}  // namespace

size_t descriptor_limit() { return static_cast<size_t>(descriptor_limits().rlim_cur); }

void raise_descriptor_limit() {
  constexpr rlim_t kEnough = 8192;
  const rlimit given = descriptor_limits();
  // macOS reports no hard limit, and yet refuses more than kern.maxfilesperproc.
  for (rlimit wanted{std::min(kEnough, given.rlim_max), given.rlim_max}; wanted.rlim_cur > given.rlim_cur;
       wanted.rlim_cur /= 2)
    if (::setrlimit(RLIMIT_NOFILE, &wanted) == 0) return;
}

}  // namespace quoll
