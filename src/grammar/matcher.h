#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "grammar/grammar.h"

namespace quoll {

// Recognises a grammar a byte at a time. It is an Earley parser whose items name the set of their callers
// in place of a position in the text. Equal sets then get one number wherever they occur, so a state is an
// integer, and a step that has been taken before is one look-up. Ambiguity costs polynomial time.
//
// Any step throws kInvalidInput once the grammar has taken more work or memory than is allowed.
class Matcher {
 public:
  using State = uint32_t;
  static constexpr State kDead = 0;  // no text with this beginning matches

  explicit Matcher(std::shared_ptr<const Grammar> grammar);

  const Grammar& grammar() const { return *grammar_; }
  State start();
  bool is_complete(State state) const;

  State after_byte(State state, uint8_t byte) {
    const size_t cell = state * columns_ + grammar_->byte_class[byte];
    return table_[cell] != kUnknown ? table_[cell] : read_byte(state, byte, cell);
  }
  State after_text(State state, std::string_view bytes);

  // For symbols that match whole tokens. `named` is an index into Grammar::tokens, or their count for
  // any other token.
  State after_token(State state, size_t named);
  State either(State a, State b);

  // Allows the work of one more token.
  void refill();

  size_t bytes() const;  // of its tables

  // Forgets every state but this one, and returns its new number.
  bool is_crowded() const;
  State keep_only(State state);

 private:
  static constexpr State kUnknown = UINT32_MAX;

  struct Item {
    uint32_t position;  // in Grammar::symbols
    uint32_t count;     // times that the symbol there has matched
    uint32_t callers;   // the set of items that go on once this rule is finished

    // NOLINTNEXTLINE(modernize-use-nullptr): the check misreads the 0 that the compiler compares with
    auto operator<=>(const Item&) const = default;
  };

  // Gives equal sets the same number. The empty set is 0.
  class ItemSets {
   public:
    uint32_t intern(std::vector<Item>& items);
    std::span<const Item> operator[](uint32_t id) const {
      return std::span(items_).subspan(ends_[id], ends_[id + 1] - ends_[id]);
    }
    size_t size() const { return ends_.size() - 1; }
    size_t bytes() const;

   private:
    std::vector<Item> items_;
    std::vector<uint32_t> ends_{0, 0};
    std::unordered_multimap<uint64_t, uint32_t> by_hash_;
  };

  struct Call {
    uint32_t rule = 0;
    std::vector<Item> callers;
  };

  State read_byte(State state, uint8_t byte, size_t cell);
  template <class Matches>
  State read(State state, Matches matches);
  Item matched_once(Item item) const;
  bool expand(Item item);
  State close();
  State intern_state(std::vector<Item>& items);
  void spend(size_t work);

  std::shared_ptr<const Grammar> grammar_;
  size_t columns_;            // byte classes, named tokens, and other tokens
  std::vector<State> table_;  // [state, column]
  ItemSets states_;           // of items that wait for a byte or a token, or that accept
  ItemSets callers_;
  size_t work_left_;

  // Of the step in progress.
  std::vector<Item> moved_;
  std::vector<Item> waiting_;
  std::map<uint32_t, Call> calls_;    // by rank
  std::vector<uint64_t> resumed_in_;  // for each set of callers, the last step that returned to it
  uint64_t step_ = 0;
};

}  // namespace quoll
