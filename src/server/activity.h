#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <thread>

namespace quoll {

// Tells when the server has run out of work. Any thread may use it.
class Activity {
 public:
  class Work {
   public:
    explicit Work(Activity& activity) : activity_(activity) { ++activity_.running_; }
    Work(const Work&) = delete;
    ~Work() {
      activity_.touch();
      --activity_.running_;
    }

   private:
    Activity& activity_;
  };

  void touch() { last_ = Clock::now(); }

  void wait_for_silence(std::chrono::seconds silence, std::chrono::seconds at_most) const {
    const Clock::time_point end = Clock::now() + at_most;
    while (Clock::now() < end && (running_ > 0 || Clock::now() - last_.load() < silence))
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::atomic<size_t> running_ = 0;
  std::atomic<Clock::time_point> last_{};
};

}  // namespace quoll
