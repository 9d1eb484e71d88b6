#pragma once

#include "base/error.h"

namespace quoll {

// The system or a GPU has refused memory. Freeing some may help, as after std::bad_alloc.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace quoll
