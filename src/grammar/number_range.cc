#include "grammar/number_range.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace quoll {
namespace {

constexpr size_t kExactDigits = 15;  // a double holds any number with so few
constexpr size_t kMaxDigits = 19;    // of a 64-bit integer; without a limit, models can run on for ever

struct Decimal {
  bool negative = false;
  std::string whole = "0";  // without leading zeros
  std::string fraction;     // without trailing zeros
  bool exclusive = false;

  size_t size() const { return whole.size() + fraction.size(); }
  char digit(size_t i) const {
    if (i < whole.size()) return whole[i];
    return i < size() ? fraction[i - whole.size()] : '0';
  }
};

std::optional<Decimal> to_decimal(const std::optional<NumberBound>& bound) {
  if (!bound) return std::nullopt;
  const bool minus = bound->text.starts_with('-');
  std::string digits = bound->text.substr(minus ? 1 : 0);
  long point = 0;
  if (const size_t e = digits.find_first_of("eE"); e != std::string::npos) {
    point = std::strtol(digits.c_str() + e + 1, nullptr, 10);
    digits.erase(e);
  }
  point += static_cast<long>(std::min(digits.find('.'), digits.size()));
  std::erase(digits, '.');
  if (point < 1) digits.insert(0, 1 - point, '0');
  const size_t split = std::max(point, 1L);
  digits.resize(std::max(digits.size(), split), '0');

  Decimal result{.negative = minus && digits.find_first_not_of('0') != std::string::npos,
                 .whole = digits.substr(0, split),
                 .fraction = digits.substr(split),
                 .exclusive = bound->exclusive};
  result.whole.erase(0, std::min(result.whole.find_first_not_of('0'), split - 1));
  result.fraction.erase(result.fraction.find_last_not_of('0') + 1);
  return result;
}

// Numbers without a sign that have `whole` digits before the point.
struct Digits {
  GrammarBuilder& builder;
  size_t whole;
  size_t total;  // the most digits, fraction included

  Symbol any(size_t min, size_t max) const {
    return builder.repeat(builder.character({'0', '9'}), static_cast<uint32_t>(min),
                          static_cast<uint32_t>(max));
  }

  Symbol free_from(size_t i) const {
    if (i > whole) return any(0, total - i);
    return builder.group(
        {any(whole - i, whole - i), builder.optional({builder.text("."), any(1, total - whole)})});
  }

  // From digit `i` on. A bound is passed for as long as the digits so far have been its own.
  Symbol from(size_t i, const Decimal* low, const Decimal* high) const {
    if (i > 0 && low == nullptr && high == nullptr) return free_from(i);
    const Symbol rule = builder.rule();
    const bool high_enough = low == nullptr || (i >= low->size() && !low->exclusive);
    const bool low_enough = high == nullptr || i < high->size() || !high->exclusive;
    if (i >= whole && high_enough && low_enough) builder.add(rule, {});
    if (i == total) return rule;

    const char least = i == 0 && whole > 1 ? '1' : '0';
    const char first = low != nullptr ? low->digit(i) : least;
    const char last = high != nullptr ? high->digit(i) : '9';
    const auto add = [&](int a, int b, const Decimal* still_low, const Decimal* still_high) {
      if (a > b) return;
      Phrase phrase = {builder.character(CharSet(a, b)), from(i + 1, still_low, still_high)};
      if (i == whole) phrase.insert(phrase.begin(), builder.text("."));
      builder.add(rule, std::move(phrase));
    };
    if (first >= last) {
      add(first, last, low, high);
    } else {
      if (low != nullptr) add(first, first, low, nullptr);
      add(first + (low != nullptr ? 1 : 0), last - (high != nullptr ? 1 : 0), nullptr, nullptr);
      if (high != nullptr) add(last, last, nullptr, high);
    }
    return rule;
  }
};

Symbol magnitudes(GrammarBuilder& builder, const Decimal& low, const std::optional<Decimal>& high,
                  bool fractions) {
  const size_t longest = high ? high->whole.size() : std::max(kMaxDigits, low.whole.size() + 1);
  const size_t finest = std::max(low.fraction.size(), high ? high->fraction.size() : 0);
  const Symbol rule = builder.rule();
  for (size_t whole = low.whole.size(); whole <= longest; ++whole) {
    const size_t total = std::max(kExactDigits, finest > 0 ? whole + finest + 1 : whole);
    const Digits digits{builder, whole, fractions ? total : whole};
    builder.add(rule, {digits.from(0, whole == low.whole.size() ? &low : nullptr,
                                   high && whole == longest ? &*high : nullptr)});
  }
  return rule;
}

Symbol any_number(GrammarBuilder& builder, bool fractions) {
  const auto digits = [&](uint32_t min, uint32_t max) {
    return builder.repeat(builder.character({'0', '9'}), min, max);
  };
  Phrase phrase = {
      builder.optional({builder.text("-")}),
      builder.choice({{builder.text("0")}, {builder.character({'1', '9'}), digits(0, kMaxDigits - 1)}})};
  if (fractions) {
    phrase.push_back(builder.optional({builder.text("."), digits(1, kMaxDigits)}));
    phrase.push_back(
        builder.optional({builder.character(CharSet::of(U"eE")),
                          builder.optional({builder.character(CharSet::of(U"+-"))}), digits(1, 2)}));
  }
  return builder.group(std::move(phrase));
}

}  // namespace

Symbol number_range(GrammarBuilder& builder, const std::optional<NumberBound>& lowest,
                    const std::optional<NumberBound>& highest, bool fractions) {
  if (!lowest && !highest) return any_number(builder, fractions);
  const std::optional<Decimal> low = to_decimal(lowest);
  const std::optional<Decimal> high = to_decimal(highest);
  const bool has_negatives = !low || low->negative;
  const bool only_negatives = high && high->negative;

  const Symbol rule = builder.rule();
  if (!only_negatives)
    builder.add(rule, {magnitudes(builder, has_negatives ? Decimal{} : *low, high, fractions)});
  if (has_negatives)
    builder.add(rule,
                {builder.text("-"),
                 magnitudes(builder, only_negatives ? *high : Decimal{.exclusive = true}, low, fractions)});
  return rule;
}

}  // namespace quoll
