#include "engine/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace quoll {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Draws from the probabilities 0.1, 0.4, 0.2 and 0.3, and compares the frequencies with `weights`.
void expect_frequencies(Sampling sampling, const std::vector<double>& weights,
                        TokenMask barred = TokenMask(4)) {
  constexpr int kDraws = 20000;
  const std::vector<float> logits = {std::log(1.F), std::log(4.F), std::log(2.F), std::log(3.F)};
  sampling.seed = 1;
  Sampler sampler(sampling);
  std::vector<double> counts(4);
  for (int i = 0; i < kDraws; ++i) ++counts[sampler.sample(logits, barred)];
  for (size_t token = 0; token < 4; ++token) {
    const double p = weights[token] / std::accumulate(weights.begin(), weights.end(), 0.0);
    EXPECT_NEAR(counts[token], p * kDraws, 4 * std::sqrt(kDraws * p * (1 - p))) << "token " << token;
  }
}

// Rounded, so that many are equal.
std::vector<float> random_logits(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<float> logits(count);
  for (float& logit : logits) logit = static_cast<float>(random() % 400) / 16;
  return logits;
}

TEST(Sampler, FollowsTheModelWithNoFilter) { expect_frequencies({}, {1, 4, 2, 3}); }
TEST(Sampler, HalfTheTemperatureSquaresTheOdds) { expect_frequencies({.temperature = 0.5}, {1, 16, 4, 9}); }
TEST(Sampler, TopKKeepsTheBest) { expect_frequencies({.top_k = 3}, {0, 4, 2, 3}); }
TEST(Sampler, TopPKeepsTheTokenThatCrossesIt) { expect_frequencies({.top_p = 0.5}, {0, 4, 0, 3}); }
TEST(Sampler, MinPIsRelativeToTheBest) { expect_frequencies({.min_p = 0.45}, {0, 4, 2, 3}); }
TEST(Sampler, TopPAppliesToWhatTopKLeft) { expect_frequencies({.top_k = 2, .top_p = 0.5}, {0, 1, 0, 0}); }

TEST(Sampler, TemperatureAppliesAfterTheFilters) {
  expect_frequencies({.temperature = 0.5, .top_p = 0.5}, {0, 16, 0, 9});
}

TEST(Sampler, ExtremeSettingsLeaveTheBestToken) {
  for (const Sampling& sampling :
       {Sampling{.temperature = 0}, Sampling{.temperature = -1}, Sampling{.temperature = 1e-300},
        Sampling{.top_p = 0}, Sampling{.min_p = 7}})
    expect_frequencies(sampling, {0, 1, 0, 0});
}

TEST(Sampler, ABarredTokenTakesNoPlaceInTopK) {
  expect_frequencies({.top_k = 2}, {0, 0, 2, 3}, {false, true, false, false});
  expect_frequencies({.temperature = 0}, {0, 0, 0, 1}, {false, true, false, false});
}

TEST(Sampler, TopPReachesPastTheFirstStretchThatIsSorted) {
  const std::vector<float> logits(1000);
  Sampler sampler({.top_p = 0.5, .seed = 1});
  Token highest = 0;
  for (int i = 0; i < 500; ++i) highest = std::max(highest, sampler.sample(logits, TokenMask(1000)));
  EXPECT_GT(highest, 480);
  EXPECT_LT(highest, 500);
}

TEST(Sampler, ScoresThatAreNotFiniteGiveAnError) {
  for (const float bad : {std::nanf(""), kInfinity, -kInfinity})
    EXPECT_THROW(Sampler({}).sample(std::vector<float>(100, bad), TokenMask(100)), Error);
}

TEST(Logprobs, EqualAFullSortOfAnExactSoftmax) {
  for (const size_t size : {1, 63, 64, 1000, 5001}) {
    const std::vector<float> logits = random_logits(size, size);
    double total = 0;
    for (const float logit : logits) total += std::exp(double{logit});
    std::vector<Token> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](Token a, Token b) { return logits[a] > logits[b]; });

    for (const size_t count : {0, 1, 20, 999, 10000}) {
      const GeneratedToken result = with_logprobs(0, logits, count);
      EXPECT_NEAR(result.logprob, logits[0] - std::log(total), 4e-6);
      ASSERT_EQ(result.top.size(), std::min(count, size));
      for (size_t i = 0; i < result.top.size(); ++i) {
        ASSERT_EQ(result.top[i].token, order[i]);
        ASSERT_NEAR(result.top[i].logprob, logits[order[i]] - std::log(total), 4e-6);
      }
    }
  }
}

}  // namespace
}  // namespace quoll
