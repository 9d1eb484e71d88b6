#include "model/ngram_config.h"

#include <algorithm>
#include <set>

namespace quoll {
namespace {

constexpr size_t kMaxTables = 8;
constexpr size_t kLongestNgram = 8;
constexpr size_t kMaxHeadsEach = 64;
constexpr size_t kMaxHeadRows = size_t{1} << 32;
constexpr uint64_t kMaxTableOffset = uint64_t{1} << 48;

uint64_t splitmix64(uint64_t seed, uint64_t step) {
  uint64_t z = seed + step * 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

uint64_t first_prime_from(uint64_t number) {
  number = std::max<uint64_t>(number, 2);
  for (uint64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    ++number;
    divisor = 1;
  }
  return number;
}

std::vector<uint64_t> as_unsigned(const std::vector<int64_t>& values) {
  return {values.begin(), values.end()};
}

// `first` is the number that the key gives the first layer.
std::vector<NgramHash> tables_in(const ConfigKeys& keys, const char* key, int64_t first,
                                 const Config& config) {
  const auto* numbers = keys.find<std::vector<int64_t>>(key);
  if (numbers == nullptr) return {};
  std::vector<NgramHash> tables;
  for (const int64_t number : std::set(numbers->begin(), numbers->end())) {
    if (number < first || number - first >= std::ssize(config.recurrent) || !config.recurrent[number - first])
      keys.reject(key, fmt::format("names {}, which is no DeltaNet layer", number));
    tables.push_back({static_cast<size_t>(number - first)});
  }
  if (tables.size() > kMaxTables) keys.refuse(fmt::format("{} n-gram tables", tables.size()));
  return tables;
}

// Of several ids, the first.
int32_t read_end_of_text(const ConfigKeys& keys, const char* key, const Config& config) {
  const auto* several = std::get_if<std::vector<int64_t>>(keys.any(key));
  const int64_t* id = several == nullptr ? keys.find<int64_t>(key)
                      : several->empty() ? nullptr
                                         : several->data();
  if (id == nullptr || static_cast<uint64_t>(*id) >= config.vocabulary)
    keys.reject(key, "names no token, and the n-gram table needs one");
  return static_cast<int32_t>(*id);
}

NgramShape read_gguf_ngrams(const ConfigKeys& keys, const Config& config) {
  std::vector<NgramHash> tables = tables_in(keys, "ple.layers", 0, config);
  if (tables.empty()) return {};
  if (tables.size() > 1) keys.refuse("several n-gram tables in one GGUF file");
  NgramShape shape{keys.size("ple.ngram_size", kLongestNgram),
                   keys.size("ple.heads_per_ngram", kMaxHeadsEach),
                   keys.size("embedding_length_per_layer_input", kMaxWidth),
                   keys.size("ple.conv_kernel", kMaxTaps),
                   read_end_of_text(keys, "ple.eos_token_id", config),
                   std::move(tables)};
  const auto constants = [&](const char* key, size_t count) {
    const auto* values = keys.find<std::vector<int64_t>>(key);
    if (values == nullptr || values->size() != count)
      keys.reject(key, fmt::format("does not have {} entries", count));
    return as_unsigned(*values);
  };
  NgramHash& hash = shape.tables.front();
  hash.multipliers = constants("ple.layer_multipliers", shape.longest);
  hash.sizes = constants("ple.head_vocab_sizes", shape.heads());
  hash.offsets = constants("ple.head_offsets", shape.heads());
  return shape;
}

// The heads' sizes are consecutive primes, which go on from one table to the next.
void derive_hashes(const ConfigKeys& keys, size_t vocabulary, NgramShape& shape) {
  const auto* stated = keys.find<int64_t>("seed");
  auto seed = static_cast<uint64_t>(stated != nullptr ? *stated : 1234);
  uint64_t least = keys.size("ngram_vocab_size_base", kMaxHeadRows, 20'000'000);
  for (NgramHash& hash : shape.tables) {
    for (size_t i = 0; i < shape.longest; ++i)
      hash.multipliers.push_back(2 * (splitmix64(seed, i + 2) % (INT64_MAX / vocabulary / 2)) + 1);
    seed += 10007;
    for (uint64_t offset = 0; hash.sizes.size() < shape.heads(); offset += hash.sizes.back()) {
      hash.sizes.push_back(first_prime_from(least));
      hash.offsets.push_back(offset);
      least = hash.sizes.back() + 1;
    }
  }
}

void take_stored_constants(const Checkpoint& checkpoint, NgramHash& hash) {
  const auto take = [&](const char* name, std::vector<uint64_t>& values) {
    const std::string ending = fmt::format("model.layers.{}.ple.ple_embedding.{}", hash.layer, name);
    for (const auto& entry : checkpoint.tensors()) {
      if (!entry.first.ends_with(ending)) continue;
      const std::vector<int64_t> stored = checkpoint.integers(entry.first, values.size());
      // The copy that is planned from before a download has only zeros.
      if (std::ranges::count(stored, 0) < std::ssize(stored)) values = as_unsigned(stored);
    }
  };
  take("layer_multipliers", hash.multipliers);
  take("ngram_heads_vocab_sizes", hash.sizes);
  take("ngram_heads_offsets", hash.offsets);
}

NgramShape read_json_ngrams(const Checkpoint& checkpoint, const ConfigKeys& keys, const Config& config) {
  std::vector<NgramHash> tables = tables_in(keys, "ple_layer_ids", 1, config);
  if (tables.empty()) return {};
  NgramShape shape{.longest = keys.size("ngram_size", kLongestNgram, 3),
                   .heads_each = keys.size("heads_per_ngram", kMaxHeadsEach, 8),
                   .taps = keys.size("ple_conv_kernel_size", kMaxTaps, 4),
                   .end_of_text = read_end_of_text(keys, "eos_token_id", config),
                   .tables = std::move(tables)};
  const size_t width = keys.size("ple_embed_dim", kMaxWidth, config.hidden);
  if (shape.heads() == 0 || width % shape.heads() != 0)
    keys.refuse(fmt::format("a ple_embed_dim of {} for {} heads of n-grams", width, shape.heads()));
  shape.row = width / shape.heads();
  derive_hashes(keys, config.vocabulary, shape);
  for (NgramHash& hash : shape.tables) take_stored_constants(checkpoint, hash);
  return shape;
}

}  // namespace

NgramShape read_ngram_shape(const Checkpoint& checkpoint, const ConfigKeys& keys, const Config& config) {
  NgramShape shape =
      checkpoint.is_gguf() ? read_gguf_ngrams(keys, config) : read_json_ngrams(checkpoint, keys, config);
  for (const NgramHash& hash : shape.tables) {
    keys.lanes("the n-gram table's rows", shape.heads() * shape.row);
    // The references compute with signed numbers, and a product that overflowed would pick another row there.
    if (std::ranges::max(hash.multipliers) > INT64_MAX / config.vocabulary ||
        std::ranges::min(hash.sizes) == 0 || std::ranges::max(hash.sizes) > 2 * kMaxHeadRows ||
        std::ranges::max(hash.offsets) > kMaxTableOffset)
      keys.refuse("an n-gram hash whose multipliers, head sizes or offsets are out of range");
  }
  return shape;
}

}  // namespace quoll
