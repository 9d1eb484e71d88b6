#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace quoll {

// Runs numbered tasks on a fixed set of threads, the caller among them. Threads take the next task
// when they are free, so a slow core holds up one task at most. Between jobs they spin briefly,
// because a forward pass starts hundreds of jobs microseconds apart, and then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  size_t size() const { return workers_.size() + 1; }

  // Calls body(task, thread) for each task below `tasks`, waits for all, and rethrows the first
  // exception. One caller at a time; a body must not call run().
  template <class Body>
  void run(size_t tasks, const Body& body) {
    dispatch(tasks, &body, [](const void* erased, size_t task, size_t thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    });
  }

 private:
  using Call = void (*)(const void* body, size_t task, size_t thread);

  void dispatch(size_t tasks, const void* body, Call call);
  void take_tasks(size_t thread);
  void serve(size_t thread);
  void stop();

  // The current job. Only a thread that holds one of its tasks reads these.
  const void* body_ = nullptr;
  Call call_ = nullptr;
  int64_t tasks_ = 0;

  alignas(64) std::atomic<int64_t> unclaimed_ = 0;  // may fall below zero
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<bool> failed_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::exception_ptr failure_;
  std::vector<std::thread> workers_;
};

}  // namespace quoll
