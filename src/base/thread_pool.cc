#include "base/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace quoll {
namespace {

// Long enough to cover sampling between two decode steps.
constexpr std::chrono::milliseconds kSpinTime{5};

// Polls `ready` for some microseconds, then offers the core to any other runnable thread.
template <class Ready>
bool poll(const Ready& ready) {
  for (int i = 0; i < 256; ++i) {
    if (ready()) return true;
#if defined(__x86_64__)
    asm volatile("pause");
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` takes no time on cores without hardware threads
#endif
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(size_t threads) {
  try {
    for (size_t thread = 1; thread < threads; ++thread)
      workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& cause) {
    stop();
    throw Error(Code::kSystem, "Cannot start {} threads: {}. Ask for fewer with -t.", threads, cause.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::dispatch(size_t tasks, const void* body, Call call) {
  if (tasks <= 1 || workers_.empty()) {
    for (size_t task = 0; task < tasks; ++task) call(body, task, 0);
    return;
  }
  body_ = body;
  call_ = call;
  tasks_ = static_cast<int64_t>(tasks);
  unfinished_ = tasks_;
  unclaimed_ = tasks_;
  if (sleepers_ > 0) {
    const std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  take_tasks(0);
  while (!poll([this] { return unfinished_ == 0; })) {
  }
  if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::take_tasks(size_t thread) {
  int64_t done = 0;
  for (int64_t left = unclaimed_--; left > 0; left = unclaimed_--) {
    try {
      if (!failed_) call_(body_, static_cast<size_t>(tasks_ - left), thread);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    ++done;
  }
  if (done > 0) unfinished_ -= done;
}

void ThreadPool::serve(size_t thread) {
  const auto has_work = [this] { return unclaimed_ > 0; };
  for (;;) {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (!poll(has_work)) {
      if (std::chrono::steady_clock::now() < deadline) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      // Any wake-up starts a new spell of spinning, even if the caller has finished that job alone.
      if (!stopping_ && !has_work()) wake_.wait(lock);
      --sleepers_;
      if (stopping_) return;
      break;
    }
    take_tasks(thread);
  }
}

}  // namespace quoll
