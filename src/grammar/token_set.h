#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace quoll {

// A bit for each id of the vocabulary.
class TokenSet {
 public:
  static constexpr size_t kBlock = 64;

  explicit TokenSet(size_t vocabulary, bool full = false)
      : words_((vocabulary + kBlock - 1) / kBlock, full ? ~uint64_t{0} : 0) {}

  bool contains(size_t token) const { return (words_[token / kBlock] >> (token % kBlock) & 1) != 0; }
  void set(size_t token, bool present = true) {
    uint64_t& word = words_[token / kBlock];
    word = (word & ~(uint64_t{1} << (token % kBlock))) | (static_cast<uint64_t>(present) << (token % kBlock));
  }

  TokenSet& operator&=(const TokenSet& other) {
    for (size_t i = 0; i < words_.size(); ++i) words_[i] &= other.words_[i];
    return *this;
  }

  // The bits of the ids from `first`, a multiple of kBlock.
  uint64_t block(size_t first) const { return words_[first / kBlock]; }
  std::span<const uint64_t> blocks() const { return words_; }

 private:
  std::vector<uint64_t> words_;
};

}  // namespace quoll
