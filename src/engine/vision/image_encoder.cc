#include "engine/vision/image_encoder.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "engine/job.h"

namespace quoll {

std::optional<ImageEncoder::Wanted> ImageEncoder::wanted_by(const Job& job, size_t rows) {
  const std::shared_ptr<const PreparedImage> image = job.missing_image(rows);
  if (!image) return std::nullopt;
  return Wanted{{job.cache_scope(), image->digest}, image};
}

// Hands out what the cache has. The image in progress goes on if any job still waits for it.
std::optional<ImageEncoder::Wanted> ImageEncoder::next_image(std::span<Job* const> jobs, size_t rows) {
  std::optional<Wanted> next;
  for (Job* job : jobs) {
    while (const std::optional<Wanted> wanted = wanted_by(*job, rows)) {
      const auto known = std::ranges::find(cache_, wanted->key, &Encoded::key);
      if (known == cache_.end()) {
        if (!next || (current_ && current_->key == wanted->key)) next = wanted;
        break;
      }
      cache_.splice(cache_.end(), cache_, known);
      job->take_image(known->embeddings, rows);
      ++counters_.reused;
    }
  }
  return next;
}

void ImageEncoder::finish(std::span<Job* const> jobs, size_t rows) {
  const Embeddings embeddings = std::make_shared<const std::vector<float>>(tower_.take_embeddings());
  const ImageKey key = std::exchange(current_, std::nullopt).value().key;
  for (Job* job : jobs)
    if (const auto wanted = wanted_by(*job, rows); wanted && wanted->key == key)
      job->take_image(embeddings, rows);
  ++counters_.encoded;
  cache_.push_back({key, embeddings});
  used_bytes_ += embeddings->size() * sizeof(float);
  for (; used_bytes_ > cache_bytes_; cache_.pop_front())
    used_bytes_ -= cache_.front().embeddings->size() * sizeof(float);
}

void ImageEncoder::serve(std::span<Job* const> jobs, size_t rows) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kMoment{50};
  const Clock::time_point start = Clock::now();
  while (const std::optional<Wanted> next = next_image(jobs, rows)) {
    const Clock::time_point now = Clock::now();
    if (now - start >= kMoment) return;
    try {
      if (!current_ || current_->key != next->key) tower_.begin(next->image->frames());
      current_ = next;
      if (tower_.step()) finish(jobs, rows);
    } catch (...) {
      current_.reset();
      tower_.stop();
      for (Job* job : jobs)
        if (const auto wanted = wanted_by(*job, rows); wanted && wanted->key == next->key)
          job->fail(std::current_exception());
      return;
    }
    counters_.seconds += std::chrono::duration<double>(Clock::now() - now).count();
  }
  if (std::exchange(current_, std::nullopt)) tower_.stop();
}

}  // namespace quoll
