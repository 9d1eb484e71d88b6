#include "engine/vision/prompt_images.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"

namespace quoll {

// A picture moves the position on by its longer side, not by its tokens.
PromptPictures::PromptPictures(std::vector<PlacedPicture> placed) {
  for (auto& [first, picture] : placed) {
    const size_t position =
        entries_.empty() ? first : entries_.back().next_position() + first - entries_.back().end;
    const size_t end = first + picture->tokens();
    entries_.push_back({std::move(picture), first, end, position});
  }
}

std::vector<Token> PromptPictures::cache_keys(std::span<const Token> prompt) const {
  constexpr size_t kWords = sizeof(MediaDigest) / sizeof(Token);
  std::vector<Token> keys(prompt.begin(), prompt.end());
  for (const Entry& entry : entries_)
    for (size_t i = 0; i < entry.end - entry.first; ++i)
      keys[entry.first + i] =
          load_bytes<Token>(&entry.picture->digest[i % kWords * sizeof(Token)]) | INT32_MIN;
  return keys;
}

size_t PromptPictures::index_at(size_t token) const {
  return static_cast<size_t>(std::ranges::upper_bound(entries_, token, {}, &Entry::end) - entries_.begin());
}

size_t PromptPictures::index_of_missing(size_t first, size_t end) const {
  for (size_t i = index_at(first); i < entries_.size() && entries_[i].first < end; ++i)
    if (!entries_[i].embeddings) return i;
  return entries_.size();
}

std::shared_ptr<const Picture> PromptPictures::missing(size_t first, size_t end) const {
  const size_t index = index_of_missing(first, end);
  return index < entries_.size() ? entries_[index].picture : nullptr;
}

void PromptPictures::supply(size_t first, size_t end, Embeddings embeddings) {
  entries_.at(index_of_missing(first, end)).embeddings = std::move(embeddings);
}

void PromptPictures::release_before(size_t index) {
  for (Entry& entry : std::span(entries_).first(index_at(index))) entry.embeddings = nullptr;
}

void PromptPictures::apply(std::span<Row> rows, size_t first) const {
  for (size_t i = 0; i < rows.size() && !empty(); ++i) {
    const size_t token = first + i, index = index_at(token);
    if (index < entries_.size() && entries_[index].first <= token) {
      const Entry& entry = entries_[index];
      const size_t cell = token - entry.first, cols = entry.picture->cols();
      const size_t width = entry.embeddings->size() / entry.picture->tokens();
      rows[i].embedding = std::span(*entry.embeddings).subspan(cell * width, width);
      rows[i].position = {static_cast<int32_t>(entry.position),
                          static_cast<int32_t>(entry.position + cell / cols),
                          static_cast<int32_t>(entry.position + cell % cols)};
    } else if (index > 0) {
      const Entry& last = entries_[index - 1];
      rows[i].position.fill(static_cast<int32_t>(last.next_position() + token - last.end));
    }
  }
}

}  // namespace quoll
