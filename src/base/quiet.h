#pragma once

namespace quoll {

// While one lives, the log drops what its thread writes. For work that is only tried, such as a memory plan.
class Quiet {
 public:
  Quiet() { ++depth_; }
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
  ~Quiet() { --depth_; }

  static bool is_on() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

}  // namespace quoll
