#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"

namespace quoll {
namespace {

// Ties go to the lower id, so that the order is the same with every standard library.
constexpr auto kBetter = [](const Candidate& a, const Candidate& b) {
  return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
};

void keep_best(std::vector<Candidate>& candidates, size_t count) {
  if (candidates.size() <= count) return;
  std::nth_element(candidates.begin(), candidates.begin() + (count - 1), candidates.end(), kBetter);
  candidates.resize(count);
}

// Finds the `count` best tokens in one pass, in no particular order. The bar rises as candidates are
// found, so nearly every block is dismissed by a comparison that the compiler vectorises.
void select_best(std::span<const float> logits, size_t count, const TokenMask* barred,
                 std::vector<Candidate>& best) {
  constexpr size_t kBlock = 64;
  best.clear();
  float bar = -std::numeric_limits<float>::infinity();
  for (size_t start = 0; start < logits.size(); start += kBlock) {
    const size_t end = std::min(start + kBlock, logits.size());
    if (end - start == kBlock) {
      int above = 0;
      for (size_t i = 0; i < kBlock; ++i) above += logits[start + i] > bar;
      if (above == 0) continue;
    }
    for (size_t id = start; id < end; ++id)
      if (logits[id] > bar && (barred == nullptr || !(*barred)[id]))
        best.push_back({static_cast<Token>(id), logits[id]});
    if (best.size() >= 2 * count) {
      keep_best(best, count);
      bar = best.back().logprob;
    }
  }
  keep_best(best, count);
}

// Keeps the fewest best candidates that hold `share` of the probability. It sorts only as far as it looks.
void keep_nucleus(std::vector<Candidate>& candidates, float highest, double share) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += std::exp(candidate.logprob - highest);
  double sum = 0;
  size_t sorted = 0;
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (i == sorted) {
      sorted = std::min(candidates.size(), std::max<size_t>(256, 16 * sorted));
      std::partial_sort(candidates.begin() + i, candidates.begin() + sorted, candidates.end(), kBetter);
    }
    sum += std::exp(candidates[i].logprob - highest);
    if (sum >= share * total) return candidates.resize(i + 1);
  }
}

}  // namespace

Sampler::Sampler(const Sampling& sampling)
    : sampling_(sampling), random_(sampling.seed ? *sampling.seed : std::random_device{}()) {}

Token Sampler::sample(std::span<const float> logits, const TokenMask& barred) {
  size_t count = logits.size();
  if (sampling_.top_k > 0) count = std::min(count, static_cast<size_t>(sampling_.top_k));
  if (sampling_.temperature <= 0) count = 1;
  select_best(logits, count, &barred, candidates_);
  // With no top-k the candidates are in the order of their ids, which is as reproducible as sorting.
  if (count < logits.size()) std::sort(candidates_.begin(), candidates_.end(), kBetter);

  const auto best = std::min_element(candidates_.begin(), candidates_.end(), kBetter);
  if (best == candidates_.end() || !std::isfinite(best->logprob))
    throw Error(Code::kBadFile,
                "The model's scores are not finite numbers. Its weights may be damaged: "
                "download them again.");
  if (count == 1) return best->token;
  const float highest = best->logprob;

  if (sampling_.top_p < 1) keep_nucleus(candidates_, highest, sampling_.top_p);
  if (sampling_.min_p > 0) {
    const double lowest = highest + std::log(std::min(sampling_.min_p, 1.0));
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.logprob < lowest; });
  }

  weights_.clear();
  for (const Candidate& candidate : candidates_)
    weights_.push_back(static_cast<float>(std::exp((candidate.logprob - highest) / sampling_.temperature)));
  // The standard's distributions differ between libraries; its generators do not.
  const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
  const double target = uniform * std::accumulate(weights_.begin(), weights_.end(), 0.0);
  double sum = 0;
  for (size_t i = 0; i + 1 < weights_.size(); ++i) {
    sum += weights_[i];
    if (sum > target) return candidates_[i].token;
  }
  return candidates_.back().token;
}

GeneratedToken with_logprobs(Token token, std::span<const float> logits, size_t count) {
  const float highest = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  const double log_total = highest + std::log(total);

  GeneratedToken result{.token = token, .logprob = static_cast<float>(logits[token] - log_total)};
  if (count == 0) return result;
  select_best(logits, std::min(count, logits.size()), nullptr, result.top);
  result.top.shrink_to_fit();
  std::sort(result.top.begin(), result.top.end(), kBetter);
  for (Candidate& candidate : result.top)
    candidate.logprob = static_cast<float>(candidate.logprob - log_total);
  return result;
}

}  // namespace quoll
