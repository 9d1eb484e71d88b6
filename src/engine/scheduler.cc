#include "engine/scheduler.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/error.h"

namespace quoll {
namespace {

// Runs a step of one job, so that a failure in it ends that job alone.
template <class Step>
void guarded(Job& job, Step step) {
  try {
    step();
  } catch (...) {
    job.fail(std::current_exception());
  }
}

}  // namespace

Scheduler::Scheduler(Forward forward, const SchedulerLimits& limits)
    : forward_(std::move(forward)), limits_(limits), thread_([this] { run(); }) {}

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
  active_.splice(active_.end(), waiting_);
  for (Job& job : active_) job.fail(std::make_exception_ptr(Error(Code::kUnavailable, "Quoll is stopping.")));
}

void Scheduler::submit(Job job) {
  {
    const std::lock_guard lock(mutex_);
    waiting_.remove_if([](const Job& other) { return other.is_over(); });
    if (waiting_.size() >= limits_.max_queue)
      throw Error(Code::kUnavailable, "{} requests are already waiting, which is the limit. Try again later.",
                  waiting_.size());
    waiting_.push_back(std::move(job));
  }
  changed_.notify_one();
}

void Scheduler::run() {
  while (wait_for_work()) {
    admit();
    try {
      plan_batch();
      compute_batch();
    } catch (...) {
      recover(std::current_exception());
    }
    retire();
  }
}

bool Scheduler::wait_for_work() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopping_ || !waiting_.empty() || !active_.empty(); });
  return !stopping_;
}

void Scheduler::admit() {
  std::unique_lock lock(mutex_);
  while (active_.size() < limits_.parallel && !waiting_.empty()) {
    if (waiting_.front().is_over()) {
      waiting_.pop_front();
      continue;
    }
    active_.splice(active_.end(), waiting_, waiting_.begin());
    guarded(active_.back(), [&] { active_.back().start(cache_); });
  }
  lock.unlock();
  // No more than `parallel` sequences hold memory, whether running or kept.
  cache_.shrink_to(limits_.parallel - active_.size());
}

// A row for each job that is decoding, then prompts in the order of arrival.
void Scheduler::plan_batch() {
  batch_jobs_.clear();
  batch_.clear();
  size_t room = limits_.max_rows;
  const auto add = [&](Job& job) {
    const size_t rows = std::min(room, job.pending());
    if (rows == 0 || job.is_over()) return;
    batch_jobs_.push_back(&job);
    batch_.push_back(job.next_segment(rows));
    room -= rows;
  };

  const auto suspect = std::find_if(active_.begin(), active_.end(), std::mem_fn(&Job::started_again));
  if (suspect != active_.end()) return add(*suspect);

  for (Job& job : active_)
    if (job.is_decoding()) add(job);
  if (!batch_.empty()) room = std::min(room, limits_.shared_prompt_rows);
  for (Job& job : active_)
    if (!job.is_decoding()) add(job);
}

void Scheduler::compute_batch() {
  if (batch_.empty()) return;
  auto logits = forward_(batch_).logits.begin();
  for (size_t i = 0; i < batch_.size(); ++i) {
    const std::span<const float> own =
        batch_[i].rows.back().wants_logits ? *logits++ : std::span<const float>();
    guarded(*batch_jobs_[i], [&] { batch_jobs_[i]->advance(own); });
  }
}

// A failed pass does not say whose fault it was, and leaves its sequences in no known state. So each
// of its jobs starts again in batches of its own, and only one that fails there is ended.
void Scheduler::recover(const std::exception_ptr& failure) {
  cache_.shrink_to(0);
  if (batch_jobs_.size() == 1) return batch_jobs_.front()->fail(failure);
  for (Job* job : batch_jobs_) job->start_again();
}

void Scheduler::retire() {
  for (auto job = active_.begin(); job != active_.end();) {
    if (!job->is_over()) {
      ++job;
      continue;
    }
    try {
      job->retire(cache_);
    } catch (const std::bad_alloc&) {
      cache_.shrink_to(0);
    }
    job = active_.erase(job);
  }
}

}  // namespace quoll
