#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

namespace quoll {

// The chance that a guess is right, given that those before it in its draft are. It is learned from draft
// tokens of the same kind, whether the model checked them or only went on to say something.
class AcceptanceRates {
 public:
  // Of the lookup's token after a match of this length.
  double of_lookup(size_t match) const { return by_match_[class_of(kMatches, match)].share; }

  // Of a drafter's token to which it gives this probability, and of one that it has yet to make.
  double of_draft(double probability) const {
    return by_probability_[class_of(kProbabilities, probability)].share;
  }
  double of_any_draft() const { return any_draft_.share; }

  void learn_lookup(size_t match, bool right) { by_match_[class_of(kMatches, match)].learn(right); }

  void learn_draft(double probability, bool right) {
    by_probability_[class_of(kProbabilities, probability)].learn(right);
    any_draft_.learn(right);
  }

  // Lets what is known count for less, so that the few draft tokens of an idle drafter can change it.
  void fade(double factor) {
    for (Rate& rate : by_match_) rate.fade(factor);
    for (Rate& rate : by_probability_) rate.fade(factor);
    any_draft_.fade(factor);
  }

 private:
  struct Rate {
    static constexpr double kMinWeight = 6, kMaxWeight = 100;

    double share;
    double weight = kMinWeight;  // draft tokens that it stands for

    void learn(bool right) {
      weight = std::min(weight + 1, kMaxWeight);
      share += ((right ? 1 : 0) - share) / weight;
    }
    void fade(double factor) { weight = std::max(weight * factor, kMinWeight); }
  };

  // Where each class but the first starts.
  static constexpr std::array<size_t, 5> kMatches = {4, 6, 10, 18, 34};
  static constexpr std::array<double, 4> kProbabilities = {0.3, 0.5, 0.7, 0.9};

  template <class T, size_t N>
  static size_t class_of(const std::array<T, N>& starts, T value) {
    return static_cast<size_t>(std::upper_bound(starts.begin(), starts.end(), value) - starts.begin());
  }

  std::array<Rate, kMatches.size() + 1> by_match_ = {{{0.4}, {0.5}, {0.65}, {0.8}, {0.88}, {0.93}}};
  std::array<Rate, kProbabilities.size() + 1> by_probability_ = {{{0.35}, {0.5}, {0.65}, {0.8}, {0.93}}};
  Rate any_draft_ = {0.75};
};

}  // namespace quoll
