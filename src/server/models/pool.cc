#include "server/models/pool.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "base/system.h"
#include "server/models/facts.h"
#include "server/models/sharing.h"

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

std::string failure_text(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::bad_alloc&) {
    return "There is not enough memory. Close other programs, or use a smaller model or -c.";
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

struct ModelPool::Slot {
  ModelEntry entry;
  std::unique_ptr<LoadedModel> model;
  std::shared_ptr<const ModelFacts> facts;
  std::exception_ptr failure;  // of the last load
  uint64_t attempts = 0;       // loads that have ended

  size_t leases = 0;
  size_t waiting = 0;   // requests
  size_t admitted = 0;  // of those, the ones that it was loaded for, which have yet to wake up
  uint64_t turn = 0;    // its place in the queue for loading
  Clock::time_point last_used;

  bool requested = false;  // by load()
  bool dismissed = false;  // by unload()
  bool yielding = false;   // to a model that waits for its room
  bool loading = false;
  bool leaving = false;
  bool asleep = false;

  bool is_open() const { return model && !dismissed && !yielding; }
  bool is_free() const { return model && leases == 0 && admitted == 0; }
  bool is_wanted() const { return !model && (requested || waiting > 0); }

  std::optional<Clock::time_point> bedtime() const {
    if (!is_free() || !entry.idle_limit) return std::nullopt;
    return last_used + *entry.idle_limit;
  }

  // Unloading counts as loaded, since the memory is not free yet.
  ModelState state() const {
    const std::string_view value = model || leaving         ? "loaded"
                                   : loading || is_wanted() ? "loading"
                                   : asleep                 ? "sleeping"
                                                            : "unloaded";
    return {entry, value, failure ? failure_text(failure) : "", facts};
  }
};

ModelPool::Lease::Lease(ModelPool& pool, std::shared_ptr<Slot> slot, bool is_use)
    : pool_(pool), slot_(std::move(slot)), is_use_(is_use) {
  if (!slot_) return;
  id_ = slot_->entry.id;
  model_ = slot_->model.get();
  if (model_ != nullptr) ++slot_->leases;
  if (is_use_) slot_->last_used = Clock::now();
}

ModelPool::Lease::Lease(Lease&& other) noexcept
    : pool_(other.pool_),
      slot_(std::move(other.slot_)),
      model_(std::exchange(other.model_, nullptr)),
      id_(std::move(other.id_)),
      is_use_(other.is_use_) {}

ModelPool::Lease::~Lease() {
  if (model_ == nullptr) return;
  const Lock lock(pool_.mutex_);
  if (is_use_) slot_->last_used = Clock::now();
  if (--slot_->leases == 0) pool_.changed_.notify_all();
}

ModelPool::ModelPool(const Catalogue& catalogue, ModelEvents& events)
    : catalogue_(catalogue), events_(events) {
  rescan();
  loader_ = std::thread([this] { run(); });
}

ModelPool::~ModelPool() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  loader_.join();
}

void ModelPool::start() {
  Lock lock(mutex_);
  size_t started = 0;
  for (const SlotPointer& slot : slots_) {
    if (!slot->entry.load_at_start || started++ >= catalogue_.max_loaded) continue;
    enqueue(*slot);
    slot->requested = true;
    changed_.wait(lock, [&] { return slot->attempts > 0; });
    if (slot->failure && slot->entry.is_default) std::rethrow_exception(slot->failure);
  }
}

// A model that is in use stays listed, even if its files are gone.
void ModelPool::rescan() {
  const std::lock_guard one_at_a_time(scanning_);
  std::vector<ModelEntry> entries = catalogue_.scan();
  const Lock lock(mutex_);
  std::vector<SlotPointer> slots;
  for (ModelEntry& entry : entries) {
    const SlotPointer known = find(entry.id);
    slots.push_back(known ? known : std::make_shared<Slot>());
    slots.back()->entry = std::move(entry);
  }
  for (const SlotPointer& slot : slots_)
    if ((slot->model || slot->loading || slot->is_wanted()) && std::ranges::find(slots, slot) == slots.end())
      slots.push_back(slot);
  slots_ = std::move(slots);
  events_.publish("*", "models_reload", Json::object());
}

ModelPool::SlotPointer ModelPool::find(const std::string& id) const {
  const auto found =
      std::ranges::find_if(slots_, [&](const SlotPointer& slot) { return slot->entry.id == id; });
  return found == slots_.end() ? nullptr : *found;
}

// Clients also change a name's case, and add a file's ending.
ModelPool::SlotPointer ModelPool::named(const std::string& id) const {
  if (SlotPointer slot = find(id)) return slot;
  std::string names;
  for (const SlotPointer& slot : slots_) {
    const std::string own = ascii_lowercase(slot->entry.id), given = ascii_lowercase(id);
    if (given == own || given == own + ".gguf") return slot;
    if (names.size() < 1000) names += (names.empty() ? "" : ", ") + slot->entry.id;
  }
  if (names.empty())
    throw Error(Code::kNotFound,
                "This server has no models. Download one on its web page, or with POST /models.");
  throw Error(Code::kNotFound, "There is no model \"{:.200}\". Choose one of: {}.", id, names);
}

ModelPool::SlotPointer ModelPool::choose(const std::string& name) const {
  const bool has_default = !slots_.empty() && slots_.front()->entry.is_default;
  try {
    if (!name.empty()) return named(name);
  } catch (const Error&) {
    if (!has_default) throw;
  }
  if (has_default || slots_.size() == 1) return slots_.front();
  SlotPointer latest;
  for (const SlotPointer& slot : slots_)
    if ((slot->model || slot->asleep) && (!latest || slot->last_used > latest->last_used)) latest = slot;
  return latest;
}

void ModelPool::enqueue(Slot& slot) {
  if (slot.waiting == 0 && !slot.requested) slot.turn = ++turns_;
  changed_.notify_all();
}

ModelPool::Lease ModelPool::acquire(const std::string& name, bool autoload, const WantedCheck& check) {
  Lock lock(mutex_);
  const SlotPointer slot = choose(name);
  if (!slot)
    throw Error(Code::kInvalidInput,
                "The model name is missing from the request. Set \"model\" to one that /v1/models lists.");
  if (slot->is_open()) return {*this, slot, true};
  if (!autoload && !slot->model && !slot->asleep && !slot->is_wanted())
    throw Error(Code::kInvalidInput,
                "The model {} is not loaded. Load it with POST /models/load, or add ?autoload=true.",
                slot->entry.id);
  return wait_for(slot, lock, check);
}

ModelPool::Lease ModelPool::wait_for(const SlotPointer& slot, Lock& lock, const WantedCheck& check) {
  struct Waiter {
    ModelPool& pool;
    Slot& slot;
    const uint64_t attempts = slot.attempts;

    bool is_answered() const { return slot.attempts != attempts; }
    ~Waiter() {
      --slot.waiting;
      if (is_answered()) --slot.admitted;
      pool.changed_.notify_all();
    }
  };
  enqueue(*slot);
  ++slot->waiting;
  const Waiter waiter{*this, *slot};
  while (!waiter.is_answered() && !slot->is_open()) {
    check();
    changed_.wait_for(lock, std::chrono::milliseconds(100));
  }
  if (!slot->model)
    throw Error(Code::kSystem, "The model {} could not be loaded. {}", slot->entry.id,
                failure_text(slot->failure));
  return {*this, slot, true};
}

ModelPool::Lease ModelPool::peek(const std::string& name) {
  const Lock lock(mutex_);
  return {*this, choose(name), false};
}

std::vector<ModelPool::Lease> ModelPool::peek_all() {
  std::vector<Lease> leases;
  const Lock lock(mutex_);
  leases.reserve(slots_.size());
  for (const SlotPointer& slot : slots_)
    if (slot->model) leases.push_back({*this, slot, false});
  return leases;
}

std::optional<ModelState> ModelPool::state(const std::string& name) const {
  const Lock lock(mutex_);
  const SlotPointer slot = choose(name);
  return slot ? std::optional(slot->state()) : std::nullopt;
}

std::vector<ModelState> ModelPool::states() const {
  const Lock lock(mutex_);
  std::vector<ModelState> all;
  for (const SlotPointer& slot : slots_) all.push_back(slot->state());
  return all;
}

void ModelPool::load(const std::string& id) {
  const Lock lock(mutex_);
  Slot& slot = *named(id);
  enqueue(slot);
  slot.dismissed = false;
  slot.requested = !slot.model;
}

void ModelPool::unload(const std::string& id) {
  const Lock lock(mutex_);
  Slot& slot = *named(id);
  slot.requested = slot.asleep = false;
  slot.dismissed = slot.model || slot.loading;
  changed_.notify_all();
}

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
           (slot->dismissed || slot->bedtime().value_or(Clock::time_point::max()) <= Clock::now());
  });
  if (due == slots_.end()) return false;
  const SlotPointer slot = *due;
  slot->asleep = !slot->dismissed;
  take_out(*slot, lock);
  return true;
}

void ModelPool::wait_for_change(Lock& lock) {
  Clock::time_point until = Clock::now() + std::chrono::hours(24);
  for (const SlotPointer& slot : slots_) until = std::min(until, slot->bedtime().value_or(until));
  changed_.wait_until(lock, until);
}

void ModelPool::bring_in(Slot& slot, Lock& lock) {
  const ModelEntry entry = slot.entry;
  slot.loading = true;
  slot.failure = nullptr;
  announce(slot);
  if (catalogue_.is_managed) spdlog::info("Loading {}", entry.id);
  const TransferHook hook = [this](const std::string& /*path*/, uint64_t /*done*/) {
    if (stopping_) throw Error(Code::kUnavailable, "The server is stopping.");
  };
  try {
    ModelRecipe recipe = unlocked(lock, [&] { return entry.prepare(hook); });
    if (make_room(slot, recipe, lock)) {
      auto model = unlocked(lock, [&] { return std::make_unique<LoadedModel>(recipe); });
      slot.facts = std::make_shared<const ModelFacts>(model->engine);
      slot.model = std::move(model);
      slot.last_used = Clock::now();
      slot.asleep = false;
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
  if (!slot.model) slot.dismissed = false;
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
  slot.dismissed = slot.yielding = false;
  slot.leaving = true;
  unlocked(lock, [&] {
    model.reset();
    keep_heap_small();
  });
  slot.leaving = false;
  announce(slot);
}

}  // namespace quoll
