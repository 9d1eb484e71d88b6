#include "engine/speculation/lookup.h"

#include <algorithm>

namespace quoll {
namespace {

constexpr size_t kBucketBits = 16;
constexpr size_t kLongestKey = 8;

// These bound the work of one search.
constexpr size_t kMaxCandidates = 128;
constexpr size_t kLongEnough = 64;

}  // namespace

Lookup::Lookup(size_t least_match)
    : least_match_(std::max<size_t>(least_match, 1)),
      key_length_(std::min(least_match_, kLongestKey)),
      earlier_(key_length_) {}

size_t Lookup::bucket_of(std::span<const Token> text, size_t end) const {
  uint64_t hash = 0;
  for (const Token token : text.first(end).last(key_length_))
    hash = (hash + static_cast<uint32_t>(token) + 1) * 0x9E3779B97F4A7C15;
  return hash >> (64 - kBucketBits);
}

Lookup::Match Lookup::find(std::span<const Token> text, size_t count) {
  if (count == 0 || text.size() <= least_match_) return {};
  latest_.resize(size_t{1} << kBucketBits);
  for (size_t end = earlier_.size(); end < text.size(); ++end) {
    uint32_t& latest = latest_[bucket_of(text, end)];
    earlier_.push_back(latest);
    latest = static_cast<uint32_t>(end);
  }

  const size_t enough = std::max(kLongEnough, least_match_);
  Match match;
  size_t source = 0;
  const auto consider = [&](size_t end) {
    size_t length = 0;
    while (length < std::min(end, enough) && text[end - 1 - length] == text[text.size() - 1 - length])
      ++length;
    if (length <= match.length) return;
    match.length = length;
    source = end;
  };
  if (distance_ > 0) consider(text.size() - distance_);
  size_t end = latest_[bucket_of(text, text.size())];
  for (size_t i = 0; i < kMaxCandidates && end > 0 && match.length < enough; ++i, end = earlier_[end])
    consider(end);
  if (match.length < least_match_) return {};

  // A match that runs into the end of the text is a repetition, which is taken to go on.
  distance_ = text.size() - source;
  for (size_t i = 0; i < count; ++i) match.after.push_back(text[source + i % distance_]);
  return match;
}

}  // namespace quoll
