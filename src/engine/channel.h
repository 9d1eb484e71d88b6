#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>
#include <utility>

#include "engine/request.h"

namespace quoll {

// Carries one request's updates from the engine's thread, which never waits for their reader.
class Channel {
 public:
  void send(Update update) {
    {
      const std::lock_guard lock(mutex_);
      updates_.push_back(std::move(update));
    }
    changed_.notify_one();
  }

  void fail(std::exception_ptr failure) {
    {
      const std::lock_guard lock(mutex_);
      failure_ = std::move(failure);
    }
    changed_.notify_one();
  }

  // A failure is thrown after the updates that came before it.
  std::optional<Update> receive(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, patience, [&] { return !updates_.empty() || failure_; }))
      return std::nullopt;
    if (updates_.empty()) std::rethrow_exception(failure_);
    Update update = std::move(updates_.front());
    updates_.pop_front();
    return update;
  }

  void cancel() { cancelled_ = true; }
  bool cancelled() const { return cancelled_; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Update> updates_;
  std::exception_ptr failure_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace quoll
