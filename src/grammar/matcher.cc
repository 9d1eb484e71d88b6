#include "grammar/matcher.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quoll {
namespace {

// Matching runs on the thread that all requests share. Work is counted in items handled.
constexpr size_t kWorkPerToken = 100'000;
constexpr size_t kMaxExpansionWork = 4'000'000;  // what may be saved up for a hard token
constexpr size_t kWorkPerCall = 8;               // a call allocates and hashes
constexpr size_t kCrowdedBytes = size_t{16} << 20;

constexpr uint32_t kAcceptPosition = 1;

[[noreturn]] void give_up() {
  throw Error(Code::kInvalidInput,
              "The grammar or schema is too ambiguous to follow: the reply so far can be read in too many "
              "ways. Avoid repetitions of repetitions, and alternatives that start alike.");
}

}  // namespace

uint32_t Matcher::ItemSets::intern(std::vector<Item>& items) {
  if (items.empty()) return 0;
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
  uint64_t hash = 0;
  for (const Item& item : items)
    for (const uint32_t word : {item.position, item.count, item.callers})
      hash = (hash ^ (hash >> 29) ^ word) * 0x9E3779B97F4A7C15;

  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    const std::span<const Item> known = (*this)[entry->second];
    if (std::equal(known.begin(), known.end(), items.begin(), items.end())) return entry->second;
  }
  const auto id = static_cast<uint32_t>(size());
  items_.insert(items_.end(), items.begin(), items.end());
  ends_.push_back(static_cast<uint32_t>(items_.size()));
  by_hash_.emplace(hash, id);
  return id;
}

size_t Matcher::ItemSets::bytes() const {
  constexpr size_t kPerSet = 56;  // its end, and its node and bucket in the hash table
  return items_.size() * sizeof(Item) + size() * kPerSet;
}

Matcher::Matcher(std::shared_ptr<const Grammar> grammar)
    : grammar_(std::move(grammar)),
      columns_(grammar_->byte_classes + grammar_->tokens.size() + 1),
      table_(columns_, kDead),
      work_left_(kMaxExpansionWork) {}

void Matcher::spend(size_t work) {
  if (work > work_left_) give_up();
  work_left_ -= work;
}

void Matcher::refill() { work_left_ = std::min(work_left_ + kWorkPerToken, kMaxExpansionWork); }

Matcher::State Matcher::start() {
  moved_ = {Item{0, 0, 0}};
  return close();
}

bool Matcher::is_complete(State state) const {
  return state != kDead && states_[state].front().position == kAcceptPosition;
}

// Without an upper bound, counts past the lower one are all alike, which keeps the states finite.
Matcher::Item Matcher::matched_once(Item item) const {
  const Symbol& symbol = grammar_->symbols[item.position];
  if (item.count + 1 == symbol.max) return {item.position + 1, 0, item.callers};
  if (symbol.max != kUnbounded || item.count < symbol.min) ++item.count;
  return item;
}

// Notes what the item can read or call next, and returns whether it can also finish its rule.
bool Matcher::expand(Item item) {
  for (;; item = {item.position + 1, 0, item.callers}) {
    spend(1);
    const Symbol& symbol = grammar_->symbols[item.position];
    if (symbol.kind == Symbol::kEnd) return true;
    if (symbol.kind == Symbol::kRule) {
      Call& call = calls_[grammar_->rules[symbol.id].rank];
      call.rule = symbol.id;
      const Item next = matched_once(item);
      if (grammar_->symbols[next.position].kind == Symbol::kEnd) {
        // A tail call returns straight to our callers, so right recursion does not pile up.
        const std::span<const Item> ours = callers_[item.callers];
        spend(ours.size());
        call.callers.insert(call.callers.end(), ours.begin(), ours.end());
      } else {
        call.callers.push_back(next);
      }
    } else {
      waiting_.push_back(item);
    }
    if (item.count < symbol.min) return false;
  }
}

// The state that the items in `moved_` lead to.
Matcher::State Matcher::close() {
  waiting_.clear();
  calls_.clear();
  resumed_in_.resize(callers_.size());
  ++step_;
  while (!moved_.empty()) {
    const Item item = moved_.back();
    moved_.pop_back();
    if (!expand(item) || std::exchange(resumed_in_[item.callers], step_) == step_) continue;
    const std::span<const Item> callers = callers_[item.callers];
    moved_.insert(moved_.end(), callers.begin(), callers.end());
  }

  // In the order of rank, a rule's turn comes when all its callers are known.
  while (!calls_.empty()) {
    Call call = std::move(calls_.extract(calls_.begin()).mapped());
    spend(kWorkPerCall);
    const uint32_t callers = callers_.intern(call.callers);
    for (const uint32_t position : grammar_->rules[call.rule].alternatives) expand({position, 0, callers});
  }
  return intern_state(waiting_);
}

Matcher::State Matcher::intern_state(std::vector<Item>& items) {
  const State state = states_.intern(items);
  if (state * columns_ == table_.size()) {
    table_.resize(table_.size() + columns_, kUnknown);
    spend(columns_ * sizeof(State) / sizeof(Item));
  }
  return state;
}

template <class Matches>
Matcher::State Matcher::read(State state, Matches matches) {
  spend(1 + states_[state].size() / 4);  // a comparison is cheap
  moved_.clear();
  for (const Item& item : states_[state])
    if (matches(grammar_->symbols[item.position])) moved_.push_back(matched_once(item));
  return moved_.empty() ? kDead : close();
}

Matcher::State Matcher::read_byte(State state, uint8_t byte, size_t cell) {
  const State next = read(state, [&](const Symbol& symbol) {
    return symbol.kind == Symbol::kByte && grammar_->byte_sets[symbol.id][byte];
  });
  return table_[cell] = next;
}

Matcher::State Matcher::after_text(State state, std::string_view bytes) {
  for (size_t i = 0; i < bytes.size() && state != kDead; ++i) state = after_byte(state, bytes[i]);
  return state;
}

Matcher::State Matcher::after_token(State state, size_t named) {
  const size_t cell = state * columns_ + grammar_->byte_classes + named;
  if (table_[cell] != kUnknown) return table_[cell];
  const State next = read(state, [&](const Symbol& symbol) {
    return symbol.kind == (symbol.id == named ? Symbol::kToken : Symbol::kOtherToken);
  });
  return table_[cell] = next;
}

Matcher::State Matcher::either(State a, State b) {
  if (a == kDead || b == kDead) return std::max(a, b);
  waiting_.assign(states_[a].begin(), states_[a].end());
  waiting_.insert(waiting_.end(), states_[b].begin(), states_[b].end());
  spend(waiting_.size());
  return intern_state(waiting_);
}

size_t Matcher::bytes() const { return states_.bytes() + callers_.bytes() + table_.size() * sizeof(State); }

bool Matcher::is_crowded() const { return bytes() > kCrowdedBytes; }

// A set of callers refers only to sets with lower numbers, so one pass each way is enough.
Matcher::State Matcher::keep_only(State state) {
  const ItemSets old_states = std::exchange(states_, {});
  const ItemSets old_callers = std::exchange(callers_, {});
  table_ = std::vector<State>(columns_, kDead);
  resumed_in_ = {};

  std::vector<bool> needed(old_callers.size());
  const auto mark = [&](std::span<const Item> items) {
    for (const Item& item : items) needed[item.callers] = true;
  };
  mark(old_states[state]);
  for (auto id = static_cast<uint32_t>(needed.size()); id-- > 0;)
    if (needed[id]) mark(old_callers[id]);

  std::vector<uint32_t> new_id(old_callers.size());
  const auto renumbered = [&](std::span<const Item> items) -> std::vector<Item>& {
    waiting_.assign(items.begin(), items.end());
    for (Item& item : waiting_) item.callers = new_id[item.callers];
    return waiting_;
  };
  for (uint32_t id = 0; id < needed.size(); ++id)
    if (needed[id]) new_id[id] = callers_.intern(renumbered(old_callers[id]));
  if (bytes() > kCrowdedBytes / 2) give_up();
  return intern_state(renumbered(old_states[state]));
}

}  // namespace quoll
