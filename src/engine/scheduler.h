#pragma once

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "engine/job.h"
#include "engine/prompt_cache.h"
#include "model/model.h"

namespace quoll {

struct SchedulerLimits {
  size_t parallel = 1;
  size_t max_queue = 1;
  size_t max_rows = 1;
  // Rows of prompts in a batch in which another request is decoding. Larger chunks are more
  // efficient, but that request waits for the whole of each.
  size_t shared_prompt_rows = 128;
};

// The thread that runs the model. It takes jobs in the order of arrival and sleeps when it has none.
class Scheduler {
 public:
  using Forward = std::function<const Outputs&(std::span<const Segment>)>;

  Scheduler(Forward forward, const SchedulerLimits& limits);

  // Waits for the forward pass in progress, and fails the jobs that remain.
  ~Scheduler();

  // Any thread may call this. Throws if the queue is full.
  void submit(Job job);

 private:
  void run();
  bool wait_for_work();
  void admit();
  void plan_batch();
  void compute_batch();
  void recover(const std::exception_ptr& failure);
  void retire();

  const Forward forward_;
  const SchedulerLimits limits_;

  std::mutex mutex_;  // guards waiting_ and stopping_
  std::condition_variable changed_;
  std::list<Job> waiting_;
  bool stopping_ = false;

  std::list<Job> active_;
  std::vector<Job*> batch_jobs_;
  std::vector<Segment> batch_;
  PromptCache cache_;

  std::thread thread_;  // last, so that it starts when the rest is ready
};

}  // namespace quoll
