#pragma once

#include <future>

#include "plan/memory_options.h"

namespace quoll {

// Removes the disk cache's files that are past their time: at once, and then now and then for as long as it
// lives. It does so with the disk cache turned off too, since an earlier run may have left some.
class CacheExpiry {
 public:
  explicit CacheExpiry(const CacheOptions& options);
  ~CacheExpiry() { stop_.set_value(); }

 private:
  std::promise<void> stop_;
  std::future<void> thread_;  // joins when it is destroyed
};

}  // namespace quoll
