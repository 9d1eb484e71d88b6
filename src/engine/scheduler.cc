#include "engine/scheduler.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "engine/speculation/speculator.h"
#include "engine/vision/image_encoder.h"

namespace quoll {
namespace {

using namespace std::chrono_literals;

// A pass with fewer rows ends soon enough by itself.
constexpr size_t kMinRowsToCancel = 32;

// Runs a step of one job, so that a failure in it ends that job alone.
template <class Step>
void guarded(Job& job, Step step) {
  try {
    step();
  } catch (...) {
    job.fail(std::current_exception());
  }
}

// What it holds once its pending tokens are computed.
size_t pages_of(const Task& task) { return ceil_div(task.job.tokens().size(), kPageTokens); }

bool is_over(const Task& task) { return task.job.is_over(); }
bool by_arrival(const Task& a, const Task& b) { return a.id() < b.id(); }

void count_ended(const Job& job, EngineCounters& counters) {
  const Usage& usage = job.usage();
  ++counters.requests;
  counters.failed_requests += job.has_failed() ? 1 : 0;
  counters.computed_prompt_tokens += usage.computed_tokens;
  counters.cached_prompt_tokens += usage.cached_tokens;
  counters.generated_tokens += usage.generated_tokens;
  counters.decoded_tokens += usage.decoded_tokens;
  counters.prompt_seconds += usage.prompt_seconds;
  counters.generation_seconds += usage.generation_seconds;
  counters.longest_sequence = std::max(counters.longest_sequence, job.tokens().size());
}

void count_draft(size_t drafted, size_t accepted, EngineCounters& counters) {
  if (drafted == 0) return;
  ++counters.drafts;
  counters.drafted_tokens += drafted;
  counters.accepted_tokens += accepted;
  counters.accepted_by_position.resize(std::max(counters.accepted_by_position.size(), drafted));
  for (size_t i = 0; i < accepted; ++i) ++counters.accepted_by_position[i];
}

SlotStatus* slot_of(const Task& task, std::vector<SlotStatus>& slots) {
  const auto slot = std::ranges::find_if(
      slots, [&](const SlotStatus& one) { return one.busy && one.request == task.id(); });
  return slot == slots.end() ? nullptr : &*slot;
}

}  // namespace

Scheduler::Scheduler(Forward forward, PromptCache& cache, const SchedulerLimits& limits,
                     Speculator* speculator, ImageEncoder* encoder)
    : forward_(std::move(forward)),
      cache_(cache),
      limits_(limits),
      speculator_(speculator),
      encoder_(encoder),
      status_{.speculates = speculator != nullptr,
              .slots = std::vector<SlotStatus>(limits.parallel),
              .cache = cache.status()},
      thread_([this] { run(); }) {}

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
  for (Task& task : active_) stop(task);
  active_.splice(active_.end(), waiting_);
  for (Task& task : active_)
    task.job.fail(std::make_exception_ptr(Error(Code::kUnavailable, "Quoll is stopping.")));
}

void Scheduler::submit(Job job, CheckpointPositions checkpoints) {
  if (job.uses_cache()) cache_.refresh();
  {
    const std::lock_guard lock(mutex_);
    waiting_.remove_if(is_over);
    size_t tokens = job.tokens().size();
    for (const Task& task : waiting_) tokens += task.job.tokens().size();
    if (waiting_.size() >= limits_.max_queue || tokens > limits_.max_queued_tokens)
      throw Error(Code::kUnavailable, "{} requests are already waiting, which is the limit. Try again later.",
                  waiting_.size());
    waiting_.emplace_back(std::move(job), std::move(checkpoints), submitted_++, cache_);
  }
  changed_.notify_one();
}

EngineStatus Scheduler::status() const {
  const std::lock_guard status_lock(status_mutex_);
  EngineStatus status = status_;
  cache_.report_disk(status.cache);
  const std::lock_guard lock(mutex_);
  status.waiting = waiting_.size() - static_cast<size_t>(std::ranges::count_if(waiting_, is_over));
  return status;
}

void Scheduler::run() {
  while (wait_for_work()) {
    batch_tasks_.clear();
    batch_.clear();
    try {
      preempt();
      admit();
      for (Task& task : active_) guarded(task.job, [&] { task.check_reading(); });
      encode_images();
      plan_batch();
      add_drafts();
      compute_batch();
    } catch (const PassCancelled&) {
      for (Task* task : batch_tasks_) guarded(task->job, [&] { task->resume(); });
    } catch (...) {
      recover(std::current_exception());
    }
    retire();
    if (!status_.fault.empty()) check_health();
  }
}

bool Scheduler::wait_for_work() {
  std::unique_lock lock(mutex_);
  const auto has_news = [&] { return stopping_ || !waiting_.empty(); };
  if (!active_.empty()) {
    if (std::ranges::all_of(active_, &Task::is_reading)) changed_.wait_for(lock, 1ms);
  } else if (!status_.fault.empty()) {
    changed_.wait_for(lock, 1s, has_news);
  } else if (!has_news()) {
    // The next request that resumes will copy a state, and need not wait for the memory as well.
    if (status_.cache.memory_snapshots > 0) {
      lock.unlock();
      try {
        cache_.model().buffers().prepare_spare(cache_.model().costs().recurrent_bytes);
      } catch (const std::exception& error) {
        spdlog::debug("There is no spare state: {}", error.what());
      }
      lock.lock();
    }
    changed_.wait(lock, has_news);
  }
  return !stopping_;
}

size_t Scheduler::pages_in_use() const {
  size_t pages = 0;
  for (const Task& task : active_) pages += pages_of(task);
  return pages;
}

// When replies outgrow the context, the latest requests go back to the queue. They lose no token, and
// their sequences wait in the cache for as long as it has room.
void Scheduler::preempt() {
  while (active_.size() > 1 && pages_in_use() > limits_.pages) {
    Task& task = active_.back();
    stop(task);
    const std::scoped_lock lock(status_mutex_, mutex_);
    if (SlotStatus* slot = slot_of(task, status_.slots)) slot->busy = false;
    ++status_.counters.preemptions;
    waiting_.splice(waiting_.begin(), active_, std::prev(active_.end()));
    waiting_.sort(by_arrival);
  }
}

void Scheduler::admit() {
  while (active_.size() < limits_.parallel) {
    std::unique_lock status_lock(status_mutex_);
    std::unique_lock lock(mutex_);
    waiting_.remove_if(is_over);
    const auto next = std::ranges::find_if(waiting_, [&](const Task& task) {
      return std::ranges::none_of(active_, [&](Task& leader) { return task.follows(leader); });
    });
    if (next == waiting_.end() || (!active_.empty() && pages_in_use() + pages_of(*next) > limits_.pages))
      return;
    active_.splice(active_.end(), waiting_, next);
    active_.sort(by_arrival);
    lock.unlock();
    Task& task = *next;
    *std::ranges::find(status_.slots, false, &SlotStatus::busy) = {true, task.id(), task.job.max_tokens()};
    publish();
    status_lock.unlock();
    guarded(task.job, [&] {
      task.start();
      if (speculator_ != nullptr && task.job.replies()) speculator_->start(task.job, task.checkpoints());
    });
  }
}

void Scheduler::stop(Task& task) {
  task.stop();
  if (speculator_ != nullptr) speculator_->stop(task.job);
}

void Scheduler::encode_images() {
  if (encoder_ == nullptr) return;
  std::vector<Job*> jobs;
  for (Task& task : active_)
    if (!task.job.is_over() && !task.is_reading()) jobs.push_back(&task.job);
  encoder_->serve(jobs, limits_.max_rows);
}

// A row for each job that is decoding, then the prompts that can end in this pass, then the others.
void Scheduler::plan_batch() {
  size_t room = limits_.max_rows;
  const auto add = [&](Task& task) {
    if (room == 0 || task.job.is_over() || task.is_reading() || task.job.missing_image(limits_.max_rows) ||
        std::ranges::count(batch_tasks_, &task) > 0)
      return;
    batch_tasks_.push_back(&task);
    batch_.push_back(task.next_segment(room));
    room -= batch_.back().rows.size();
  };

  const auto suspect =
      std::ranges::find_if(active_, [](const Task& task) { return task.job.started_again(); });
  if (suspect != active_.end()) return add(*suspect);

  for (Task& task : active_)
    if (task.job.is_decoding()) add(task);
  if (!batch_.empty()) room = std::min(room, limits_.shared_prompt_rows);
  for (Task& task : active_)
    if (task.job.pending() <= room) add(task);
  for (Task& task : active_) add(task);
}

// The jobs that are decoding come first in the batch. One that was in a failed pass gets no drafts.
void Scheduler::add_drafts() {
  if (speculator_ == nullptr) return;
  std::vector<Job*> jobs;
  size_t rows = 0;
  for (size_t i = 0; i < batch_.size(); ++i) {
    Job& job = batch_tasks_[i]->job;
    if (job.is_decoding() && !job.started_again()) jobs.push_back(&job);
    rows += batch_[i].rows.size();
  }
  const auto drafts = speculator_->propose(jobs, {.rows = limits_.max_rows - rows,
                                                  .new_pages = pages_in_use() + jobs.size() <= limits_.pages,
                                                  .with_prompts = jobs.size() < batch_.size()});
  for (size_t i = 0; i < jobs.size(); ++i) batch_[i] = jobs[i]->segment_with(drafts[i]);
}

// Whether more of the pass is wasted than stopping it would throw away.
bool Scheduler::should_cancel() const {
  size_t wasted = 0;
  size_t lost = 0;
  for (size_t i = 0; i < batch_.size(); ++i) {
    const Job& job = batch_tasks_[i]->job;
    if (job.is_over())
      wasted += batch_[i].rows.size();
    else
      lost += batch_[i].rows.size() + (job.uses_cache() ? 0 : job.computed());
  }
  return stopping_ || wasted > lost;
}

void Scheduler::compute_batch() {
  if (batch_.empty()) return;
  size_t rows = 0;
  for (const Segment& segment : batch_) rows += segment.rows.size();
  const bool cancellable = rows >= kMinRowsToCancel && !batch_tasks_.front()->job.is_decoding();
  for (Task* task : batch_tasks_) task->before_pass(cancellable);

  const auto prompts = static_cast<size_t>(
      std::ranges::count_if(batch_tasks_, [](const Task* task) { return !task->job.is_decoding(); }));
  advance(forward_(batch_, [&] { return cancellable && should_cancel(); }));
  for (Task* task : batch_tasks_) guarded(task->job, [&] { task->after_pass(); });
  if (speculator_ == nullptr) return;
  speculator_->learn();
  for (size_t i = batch_.size() - prompts; i < batch_.size(); ++i)
    if (batch_tasks_[i]->job.replies())
      speculator_->follow_prompt(batch_tasks_[i]->job, batch_[i].rows.size());
}

void Scheduler::advance(const Outputs& outputs) {
  std::span<const Logits> logits = outputs.logits;
  std::span<const std::span<const float>> hidden = outputs.hidden;
  const std::lock_guard lock(status_mutex_);
  for (size_t i = 0; i < batch_.size(); ++i) {
    Job& job = batch_tasks_[i]->job;
    const auto own = static_cast<size_t>(std::ranges::count(batch_[i].rows, true, &Row::wants_logits));
    const auto states = static_cast<size_t>(std::ranges::count(batch_[i].rows, true, &Row::wants_hidden));
    const Usage before = job.usage();
    guarded(job, [&] { job.advance(logits.first(own), hidden.first(states)); });
    logits = logits.subspan(own);
    hidden = hidden.subspan(states);
    count_draft(job.usage().drafted_tokens - before.drafted_tokens,
                job.usage().accepted_tokens - before.accepted_tokens, status_.counters);
  }
  ++status_.counters.forward_passes;
  status_.counters.batched_requests += batch_.size();
  status_.fault.clear();
  publish();
}

// A failed pass does not say whose fault it was, and leaves its sequences in no known state. So each
// of its jobs starts again in batches of its own, and only one that fails there is ended.
void Scheduler::recover(const std::exception_ptr& failure) {
  for (Task* task : batch_tasks_) task->job.start_again();
  cache_.clear();
  if (batch_tasks_.size() != 1) return;
  check_health();
  const std::lock_guard lock(status_mutex_);
  batch_tasks_.front()->job.fail(failure);
  publish();
}

// Tells a request that failed from a model that can no longer run, by a pass over one token.
void Scheduler::check_health() {
  if (std::ranges::count(status_.slots, true, &SlotStatus::busy) > 1) return;  // their passes will tell
  std::string fault;
  try {
    Sequence sequence;
    const Row rows[] = {{.wants_logits = true}};
    const Segment batch[] = {{&sequence, rows}};
    forward_(batch, {});
  } catch (const std::exception& error) {
    fault = error.what();
    if (status_.fault.empty()) spdlog::error("The model cannot run: {}", fault);
  }
  const std::lock_guard lock(status_mutex_);
  status_.fault = std::move(fault);
}

void Scheduler::retire() {
  std::list<Task> ended;
  {
    const std::lock_guard lock(status_mutex_);
    publish();
    for (auto task = active_.begin(); task != active_.end();) {
      const auto current = task++;
      if (slot_of(*current, status_.slots) == nullptr) ended.splice(ended.end(), active_, current);
    }
  }
  if (ended.empty()) return;
  for (Task& task : ended) stop(task);
  if (active_.empty()) encode_images();  // drops an image that nobody waits for
  const std::lock_guard lock(status_mutex_);
  publish();
}

// A task that is over gives up its slot here, and so is counted once.
void Scheduler::publish() {
  status_.processing = status_.context_used = 0;
  for (const Task& task : active_) {
    SlotStatus* slot = slot_of(task, status_.slots);
    if (slot == nullptr) continue;
    slot->usage = task.job.usage();
    if (task.job.is_over() && !task.is_reading()) {
      slot->busy = false;
      count_ended(task.job, status_.counters);
    } else {
      ++status_.processing;
      status_.context_used += task.job.tokens().size();
    }
  }
  status_.cache = cache_.status();
  status_.experts = cache_.model().backend().traffic();
  if (encoder_ != nullptr) status_.images = encoder_->counters();
}

}  // namespace quoll
