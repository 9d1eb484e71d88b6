#include "engine/vision/prompt_images.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"

namespace quoll {

// An image moves the position on by its longer side, not by its tokens.
PromptImages::PromptImages(std::vector<PlacedImage> placed) {
  for (auto& [first, image] : placed) {
    const size_t position =
        entries_.empty() ? first : entries_.back().next_position() + first - entries_.back().end;
    const size_t end = first + image->tokens();
    entries_.push_back({std::move(image), first, end, position});
  }
}

std::vector<Token> PromptImages::cache_keys(std::span<const Token> prompt) const {
  constexpr size_t kWords = sizeof(MediaDigest) / sizeof(Token);
  std::vector<Token> keys(prompt.begin(), prompt.end());
  for (const Entry& entry : entries_)
    for (size_t i = 0; i < entry.end - entry.first; ++i)
      keys[entry.first + i] = load_bytes<Token>(&entry.image->digest[i % kWords * sizeof(Token)]) | INT32_MIN;
  return keys;
}

size_t PromptImages::index_at(size_t token) const {
  return static_cast<size_t>(std::ranges::upper_bound(entries_, token, {}, &Entry::end) - entries_.begin());
}

size_t PromptImages::index_of_missing(size_t first, size_t end) const {
  for (size_t i = index_at(first); i < entries_.size() && entries_[i].first < end; ++i)
    if (!entries_[i].embeddings) return i;
  return entries_.size();
}

std::shared_ptr<const PreparedImage> PromptImages::missing(size_t first, size_t end) const {
  const size_t index = index_of_missing(first, end);
  return index < entries_.size() ? entries_[index].image : nullptr;
}

void PromptImages::supply(size_t first, size_t end, Embeddings embeddings) {
  entries_.at(index_of_missing(first, end)).embeddings = std::move(embeddings);
}

void PromptImages::release_before(size_t index) {
  for (Entry& entry : std::span(entries_).first(index_at(index))) entry.embeddings = nullptr;
}

void PromptImages::apply(std::span<Row> rows, size_t first) const {
  for (size_t i = 0; i < rows.size() && !empty(); ++i) {
    const size_t token = first + i, index = index_at(token);
    if (index < entries_.size() && entries_[index].first <= token) {
      const Entry& entry = entries_[index];
      const size_t cell = token - entry.first, cols = entry.image->cols();
      const size_t width = entry.embeddings->size() / entry.image->tokens();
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
