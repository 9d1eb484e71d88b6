#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace quoll {

// Shows one transfer on standard error: a bar on a terminal, and elsewhere a line every half minute.
class Progress {
 public:
  Progress(std::string label, uint64_t done, uint64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  uint64_t first_;
  uint64_t total_;
  bool on_terminal_;
  bool drawn_ = false;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_ = started_;
};

}  // namespace quoll
