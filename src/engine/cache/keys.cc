#include "engine/cache/keys.h"

#include <algorithm>
#include <string>

#include "base/sha256.h"
#include "formats/checkpoint.h"
#include "model/model.h"

namespace quoll {
namespace {

constexpr size_t kSampleBytes = 1024;

// Values laid end to end, each after its size.
class HashInput {
 public:
  template <class T>
  HashInput& add(std::span<const T> values) {
    text_ += std::to_string(values.size_bytes()) + ":";
    text_.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
    return *this;
  }
  HashInput& add(std::string_view text) { return add(std::span(text)); }

  Key hash() const { return sha256(text_); }

 private:
  std::string text_;
};

Key link(const Key& before, std::string_view kind, std::span<const Token> tokens) {
  return HashInput().add<uint8_t>(before).add(kind).add(tokens).hash();
}

Key link_tensors(Key key, const Checkpoint& checkpoint) {
  key = HashInput().add<uint8_t>(key).add(checkpoint.metadata().overrides_text()).hash();
  for (const auto& file : checkpoint.files())
    key = HashInput().add<uint8_t>(key).add(file->identity()).hash();
  std::vector<uint8_t> sample;  // for stamps, which a read-only image may fix
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    const uint64_t offset = std::min(tensor.offset, tensor.file->size());
    sample.resize(std::min<uint64_t>(kSampleBytes, tensor.file->size() - offset));
    tensor.file->read(offset, sample);
    key = HashInput().add<uint8_t>(key).add(name).add<uint8_t>(sample).hash();
  }
  return key;
}

// Those that no tensor's shape gives away.
void add_qwen4_settings(const Config& config, HashInput& message) {
  const IndexerShape& indexer = *config.attention.indexer;
  message.add(fmt::format("{} {} {} {}", indexer.block, indexer.chosen, config.ngrams.end_of_text,
                          config.feed_forward.renormalised));
  for (const NgramHash& hash : config.ngrams.tables)
    message.add<uint64_t>(hash.multipliers).add<uint64_t>(hash.sizes).add<uint64_t>(hash.offsets);
}

}  // namespace

Key model_key(const Checkpoint& checkpoint, const Model& model, const Checkpoint* mtp) {
  const Rope& rope = model.config().attention.rope;
  HashInput message;
  message.add(fmt::format("{} {} {} {} {} {}", kArithmeticVersion, QUOLL_VERSION,
                          model.backend().arithmetic(), name_of(model.options().kv_type.keys),
                          name_of(model.options().kv_type.values), rope.magnitude));
  message.add<double>(rope.frequencies);
  // A split GGUF file may keep these in a part without tensors.
  message.add(fmt::format("{} {}", model.config().norm_epsilon, model.config().feed_forward.experts_used));
  if (model.config().is_qwen4()) add_qwen4_settings(model.config(), message);
  if (!checkpoint.is_gguf()) message.add(read_text_file(checkpoint.path() / "config.json"));

  const Key key = link_tensors(message.hash(), checkpoint);
  if (mtp == nullptr) return key;
  return mtp == &checkpoint ? link(key, "mtp", {}) : link_tensors(key, *mtp);
}

Key files_key(const Checkpoint& checkpoint, std::string_view arithmetic) {
  return link_tensors(text_key(arithmetic), checkpoint);
}

Key text_key(std::string_view text) { return HashInput().add(text).hash(); }

std::string scope_key(std::string_view tenant, std::string_view salt) {
  if (tenant.empty() && salt.empty()) return "";
  const Key key = HashInput().add(tenant).add(salt).hash();
  return {key.begin(), key.end()};
}

KeyChain::KeyChain(const Key& model, std::string_view scope, std::span<const Token> tokens)
    : tokens_(tokens),
      links_{scope.empty() ? model : HashInput().add<uint8_t>(model).add("scope").add(scope).hash()} {
  for (; tokens.size() >= kPageTokens; tokens = tokens.subspan(kPageTokens))
    links_.push_back(link(links_.back(), "page", tokens.first(kPageTokens)));
}

Key KeyChain::state(size_t length) const {
  return link(links_[length / kPageTokens], "state", tokens_.first(length).last(length % kPageTokens));
}

}  // namespace quoll
