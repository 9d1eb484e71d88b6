#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/backend.h"

namespace quoll {

// One row's logits. Unless the row asked for all of them to be exact, some may be the approximate LM head's
// estimates, so pass this on and not a plain span.
class Logits : public std::span<const float> {
 public:
  // Values that are all exact.
  Logits() = default;
  template <class Values>
  Logits(const Values& values) : std::span<const float>(values) {}

  // Row `index` of the pass that `backend` ran last.
  Logits(const PassResults& results, size_t index, Backend& backend)
      : std::span<const float>(results.logits[index]),
        backend_(results.has_estimates[index] ? &backend : nullptr),
        index_(index) {}

  bool has_estimates() const { return backend_ != nullptr; }

  // Makes the `count` best of the tokens in `among` exact, and leaves its others below them. `among` has
  // a bit for each token; empty means all. Call it on the thread of the forward pass.
  void make_exact(size_t count, std::span<const uint64_t> among = {}) const {
    if (backend_ != nullptr) backend_->make_exact(index_, count, among);
  }

 private:
  Backend* backend_ = nullptr;
  size_t index_ = 0;
};

}  // namespace quoll
