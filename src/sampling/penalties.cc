#include "sampling/penalties.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/tokenizer.h"

namespace quoll {
namespace {

// Longer repetitions count as this long. At the usual base, their penalty overflowed long before.
constexpr size_t kLongestRepetition = 512;

void change(float& logit, double value) {
  constexpr double kLargest = 1e30;
  if (std::isfinite(logit) && !std::isnan(value))
    logit = static_cast<float>(std::clamp(value, -kLargest, kLargest));
}

bool holds_breaker(const Sampling& sampling, std::string_view text) {
  return std::any_of(sampling.dry_sequence_breakers.begin(), sampling.dry_sequence_breakers.end(),
                     [&](const std::string& breaker) {
                       return !breaker.empty() && text.find(breaker) != std::string_view::npos;
                     });
}

// Tokens since the last breaker. A repetition never reaches back across one.
size_t since_breaker(const Sampling& sampling, std::span<const Token> tokens, const Tokenizer& tokenizer) {
  tokens = tokens.last(std::min(tokens.size(), kLongestRepetition));
  const std::string text = tokenizer.decode(tokens);
  size_t end = 0;
  for (const std::string& breaker : sampling.dry_sequence_breakers)
    if (const size_t at = text.rfind(breaker); !breaker.empty() && at != std::string::npos)
      end = std::max(end, at + breaker.size());
  size_t count = 0;
  for (size_t start = text.size(); count < tokens.size(); ++count) {
    start -= tokenizer.piece(tokens[tokens.size() - 1 - count]).size();
    if (start < end) break;
  }
  return count;
}

// For each distance, how many of the last tokens equal those that far before them (the Z algorithm).
std::vector<size_t> repetition_lengths(std::span<const Token> tokens) {
  const auto back = tokens.rbegin();
  std::vector<size_t> lengths(tokens.size());
  for (size_t distance = 1, left = 0, right = 0; distance < tokens.size(); ++distance) {
    size_t length = distance < right ? std::min(right - distance, lengths[distance - left]) : 0;
    while (distance + length < tokens.size() && back[length] == back[distance + length]) ++length;
    lengths[distance] = length;
    if (distance + length > right) {
      left = distance;
      right = distance + length;
    }
  }
  return lengths;
}

}  // namespace

std::span<const Token> penalty_window(std::span<const Token> history, int64_t last_n) {
  return last_n < 0 ? history : history.last(std::min(history.size(), static_cast<size_t>(last_n)));
}

std::span<const Token> presence_window(const Sampling& sampling, std::span<const Token> history,
                                       size_t prompt_size) {
  if (!sampling.count_reply_only) return penalty_window(history, sampling.repeat_last_n);
  if (sampling.presence_penalty == 0 && sampling.frequency_penalty == 0) return {};
  return penalty_window(history.subspan(std::min(prompt_size, history.size())), sampling.reply_last_n);
}

void apply_logit_bias(const Sampling& sampling, std::span<float> logits) {
  for (const auto& [token, bias] : sampling.logit_bias) {
    change(logits[token], double{logits[token]} + bias);
    if (std::isinf(bias) && bias < 0) logits[token] = bias;
  }
}

void apply_penalties(const Sampling& sampling, std::span<const Token> history, size_t prompt_size,
                     std::span<float> logits) {
  struct Seen {
    bool repeated = false;
    int count = 0;
  };
  std::unordered_map<Token, Seen> tokens;
  for (const Token token : penalty_window(history, sampling.repeat_last_n)) tokens[token].repeated = true;
  for (const Token token : presence_window(sampling, history, prompt_size)) ++tokens[token].count;
  for (const auto& [token, seen] : tokens) {
    double logit = logits[token];
    if (seen.repeated) logit = logit <= 0 ? logit * sampling.repeat_penalty : logit / sampling.repeat_penalty;
    if (seen.count > 0) logit = logit - seen.count * sampling.frequency_penalty - sampling.presence_penalty;
    change(logits[token], logit);
  }
}

void apply_dry(const Sampling& sampling, std::span<const Token> history, const Tokenizer& tokenizer,
               std::span<float> logits) {
  const std::span<const Token> tokens = penalty_window(history, sampling.dry_penalty_last_n);
  const auto allowed = static_cast<size_t>(sampling.dry_allowed_length);
  const size_t limit = since_breaker(sampling, tokens, tokenizer);
  if (limit < allowed) return;

  const std::vector<size_t> lengths = repetition_lengths(tokens);
  std::unordered_map<Token, size_t> longest;
  for (size_t distance = 1; distance < tokens.size(); ++distance) {
    if (lengths[distance] < allowed) continue;
    size_t& length = longest[tokens[tokens.size() - distance]];
    length = std::max(length, std::min(lengths[distance], limit));
  }
  for (const auto& [token, length] : longest)
    if (!holds_breaker(sampling, tokenizer.piece(token)))
      change(logits[token],
             logits[token] - sampling.dry_multiplier * std::pow(sampling.dry_base, length - allowed));
}

}  // namespace quoll
