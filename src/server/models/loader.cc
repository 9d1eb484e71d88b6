// The pool's own thread, which alone loads and unloads.
#include <spdlog/spdlog.h>

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "base/system.h"
#include "server/models/facts.h"
#include "server/models/sharing.h"
#include "server/models/slot.h"

namespace quoll {
namespace {

// Runs slow work without the lock, and takes it again however that ends.
template <class Work>
auto unlocked(std::unique_lock<std::mutex>& lock, const Work& work) {
  struct Relock {
    std::unique_lock<std::mutex>& lock;
    ~Relock() { lock.lock(); }
  };
  lock.unlock();
  const Relock relock{lock};
  return work();
}

}  // namespace

void ModelPool::announce(const Slot& slot) {
  events_.publish(slot.entry.id, "model_status", {{"status", slot.state().value}});
  changed_.notify_all();
}

void ModelPool::run() {
  Lock lock(mutex_);
  while (!stopping_) {
    if (unload_one_that_is_due(lock)) continue;
    SlotPointer next;
    for (const SlotPointer& slot : slots_)
      if (slot->is_wanted() && slot->admitted == 0 && (!next || slot->turn < next->turn)) next = slot;
    next ? bring_in(*next, lock) : wait_for_change(lock);
  }
}

bool ModelPool::unload_one_that_is_due(Lock& lock) {
  const auto due = std::ranges::find_if(slots_, [](const SlotPointer& slot) {
    return slot->is_free() &&
           (slot->unloading || slot->idle_deadline().value_or(Clock::time_point::max()) <= Clock::now());
  });
  if (due == slots_.end()) return false;
  const SlotPointer slot = *due;
  slot->asleep = !slot->unloading;
  take_out(*slot, lock);
  return true;
}

void ModelPool::wait_for_change(Lock& lock) {
  Clock::time_point until = Clock::now() + std::chrono::hours(24);
  for (const SlotPointer& slot : slots_) until = std::min(until, slot->idle_deadline().value_or(until));
  changed_.wait_until(lock, until);
}

void ModelPool::bring_in(Slot& slot, Lock& lock) {
  const ModelEntry entry = slot.entry;
  slot.loading = true;
  slot.failure = nullptr;
  announce(slot);
  const TransferHook hook = [this](const std::string& /*path*/, uint64_t /*done*/) {
    if (stopping_) throw Error(Code::kUnavailable, "The server is stopping.");
  };
  try {
    ModelRecipe recipe = unlocked(lock, [&] { return entry.prepare(hook); });
    if (make_room(slot, recipe, lock)) {
      if (catalogue_.is_managed) spdlog::info("Loading {}", entry.id);
      auto model = unlocked(lock, [&] { return std::make_unique<LoadedModel>(recipe); });
      slot.facts = std::make_shared<const ModelFacts>(model->engine);
      slot.model = std::move(model);
      slot.last_used = Clock::now();
      slot.asleep = false;
      slot.entry.error.clear();
    }
  } catch (const std::exception&) {
    slot.failure = std::current_exception();
    const bool ends_program = entry.is_default && entry.load_at_start && slot.attempts == 0;
    if (!ends_program) spdlog::error("{} could not be loaded. {}", entry.id, failure_text(slot.failure));
  }
  for (const SlotPointer& other : slots_) other->yielding = false;
  if (slot.model || slot.failure) {
    ++slot.attempts;
    slot.admitted = slot.waiting;
  }
  if (!slot.model) slot.unloading = false;
  slot.loading = slot.requested = false;
  announce(slot);
}

// False if nobody wants the model any more. If all others are busy, the least recently used takes no new
// requests.
bool ModelPool::make_room(Slot& slot, ModelRecipe& recipe, Lock& lock) {
  while (!has_room(recipe, lock)) {
    SlotPointer victim;
    while (!victim || !victim->is_free()) {
      if (victim) changed_.wait(lock);
      if (stopping_ || !slot.is_wanted()) return false;
      const auto rank = [](const Slot& other) {
        return std::tuple(!other.is_free(), !other.yielding, other.last_used);
      };
      for (const SlotPointer& other : slots_)
        if (other->model && (!victim || rank(*other) < rank(*victim))) victim = other;
      victim->yielding = true;
    }
    take_out(*victim, lock);
  }
  return true;
}

// Also tells the recipe what the others have taken.
bool ModelPool::has_room(ModelRecipe& recipe, Lock& lock) {
  size_t others = 0;
  bool others_use_gpu = false;
  MemoryOptions& memory = recipe.engine.memory;
  memory.taken = 0;
  for (const SlotPointer& slot : slots_) {
    if (!slot->model) continue;
    ++others;
    memory.taken += slot->model->engine.memory().total();
    others_use_gpu |= slot->model->engine.memory().gpu.has_value();
  }
  if (others == 0) machine_ = machine_memory();
  memory.machine = machine_;
  if (others == 0) return true;
  memory.taken += catalogue_.margin;

  // Planned even at the limit, so that a model which cannot run evicts no other.
  const bool fits = unlocked(lock, [&] { return fits_beside_others(recipe, others_use_gpu); });
  return fits && others < catalogue_.max_loaded;
}

void ModelPool::take_out(Slot& slot, Lock& lock) {
  spdlog::info("Unloading {}{}", slot.entry.id, slot.asleep ? ", which is idle" : "");
  std::unique_ptr<LoadedModel> model = std::move(slot.model);
  slot.unloading = slot.yielding = false;
  slot.leaving = true;
  unlocked(lock, [&] {
    model.reset();
    keep_heap_small();
  });
  slot.leaving = false;
  announce(slot);
}

}  // namespace quoll
