#include "engine/cache/expiry.h"

#include <algorithm>
#include <chrono>

#include "engine/cache/folder.h"

namespace quoll {

CacheExpiry::CacheExpiry(const CacheOptions& options) {
  using namespace std::chrono_literals;
  if (options.folder.empty() || !options.ttl) return;
  const CacheFolder folder(options.folder);
  folder.expire(*options.ttl);
  thread_ = std::async(std::launch::async, [folder, ttl = *options.ttl, stopped = stop_.get_future()] {
    const auto period = std::clamp<std::chrono::seconds>(ttl / 100, 1s, 10min);
    while (stopped.wait_for(period) == std::future_status::timeout) folder.expire(ttl);
  });
}

}  // namespace quoll
