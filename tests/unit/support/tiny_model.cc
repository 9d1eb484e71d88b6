#include "support/tiny_model.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <string>

#include "base/units.h"
#include "formats/gguf_types.h"
#include "support/random_weights.h"

namespace quoll::test {
namespace {

enum Type : uint32_t {
  kF32 = 0,
  kF16 = 1,
  kQ5_0 = 6,
  kQ8_0 = 8,
  kQ4_K = 12,
  kQ6_K = 14,
  kIq2S = 22,
  kBF16 = 30
};

class Writer {
 public:
  void key(const std::string& name, const std::string& value) { text(start_key(name, 8), value); }
  void key(const std::string& name, size_t value) { put(start_key(name, 10), uint64_t{value}); }
  void key(const std::string& name, float value) { put(start_key(name, 6), value); }

  void key(const std::string& name, const std::vector<uint64_t>& values) {
    put(start_key(name, 9), uint32_t{10});
    put(keys_, uint64_t{values.size()});
    for (const uint64_t value : values) put(keys_, value);
  }

  void matrix(const std::string& name, Type type, const std::vector<size_t>& shape) {
    const float largest = 4 / std::sqrt(static_cast<float>(shape.back()));
    const RandomWeights weights =
        random_weights(*find_gguf_encoding(type), *element_count(shape), largest, random_);
    start_tensor(name + ".weight", type, shape).append(weights.blocks.begin(), weights.blocks.end());
  }

  void vector(const std::string& name, size_t count, float middle) {
    std::string& data = start_tensor(name, kF32, {count});
    for (const float value : random_floats(count, 0.25F, random_)) put(data, middle + value);
  }

  void save(const std::filesystem::path& path) const {
    std::string header = "GGUF";
    put(header, uint32_t{3});
    put(header, tensor_count_);
    put(header, key_count_);
    header += keys_ + table_;
    header.resize(round_up(header.size(), 32));
    std::ofstream(path, std::ios::binary) << header << data_;
  }

 private:
  template <class T>
  static void put(std::string& out, T value) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  static void text(std::string& out, const std::string& value) {
    put(out, uint64_t{value.size()});
    out += value;
  }
  std::string& start_key(const std::string& name, uint32_t type) {
    ++key_count_;
    text(keys_, name);
    put(keys_, type);
    return keys_;
  }
  std::string& start_tensor(const std::string& name, Type type, const std::vector<size_t>& shape) {
    ++tensor_count_;
    data_.resize(round_up(data_.size(), 32));
    text(table_, name);
    put(table_, static_cast<uint32_t>(shape.size()));
    for (size_t i = shape.size(); i-- > 0;) put(table_, uint64_t{shape[i]});
    put(table_, type);
    put(table_, uint64_t{data_.size()});
    return data_;
  }

  std::mt19937 random_{1};
  std::string keys_, table_, data_;
  uint64_t key_count_ = 0, tensor_count_ = 0;
};

constexpr size_t kHeads = 4, kKvHeads = 2, kHeadDim = 32;
constexpr size_t kKeyHeads = 2, kValueHeads = 6, kTaps = 4;
constexpr size_t kExperts = 6, kExpertWidth = 64;

constexpr size_t kStreams = 3, kRank = 32, kIndexHeads = 2, kTableRow = 32;

struct Recipe {
  std::string architecture;
  size_t hidden, width, layers;
  Type wide, narrow;  // for rows of `hidden` weights, and for the others
  size_t state_dim = 16, experts_used = 3;

  bool is_qwen4() const { return architecture == "qwen4exp"; }
};

void write_qwen4_keys(Writer& out, const std::string& prefix) {
  const std::pair<const char*, size_t> sizes[] = {{"hyper_connection.count", kStreams},
                                                  {"hyper_connection.low_rank", kRank},
                                                  {"attention.indexer.head_count", kIndexHeads},
                                                  {"attention.indexer.key_length", kHeadDim},
                                                  {"attention.indexer.top_k", 300},
                                                  {"embedding_length_per_layer_input", kTableRow},
                                                  {"ple.ngram_size", 3},
                                                  {"ple.heads_per_ngram", 1},
                                                  {"ple.conv_kernel", kTaps},
                                                  {"ple.eos_token_id", 7}};
  for (const auto& [name, value] : sizes) out.key(prefix + name, value);
  const std::pair<const char*, std::vector<uint64_t>> lists[] = {
      {"attention.compress_ratios", {0, 0, 0, 3, 3}},
      {"ple.layers", {1}},
      {"ple.layer_multipliers", {1234567, 7654321, 1122335}},
      {"ple.head_vocab_sizes", {53, 59}},
      {"ple.head_offsets", {0, 53}}};
  for (const auto& [name, values] : lists) out.key(prefix + name, values);
}

// A norm, or in its place the gates of Qwen4's streams.
void write_input(Writer& out, const Recipe& recipe, const std::string& norm, const std::string& gates,
                 bool injects) {
  if (!recipe.is_qwen4()) return out.vector(norm + ".weight", recipe.hidden, 1);
  const size_t width = kStreams * recipe.hidden;
  out.vector(gates + "_norm.weight", width, 2);
  out.matrix(gates + "_down", recipe.wide, {kRank, width});
  out.matrix(gates + "_up", recipe.narrow, {width, kRank});
  if (injects) out.matrix(gates + "_inject", kF32, {kStreams, width});
}

void write_ngrams(Writer& out, const Recipe& recipe, const std::string& in) {
  const size_t width = kStreams * recipe.hidden;
  out.matrix("per_layer_token_embd", recipe.narrow, {53 + 59, kTableRow});
  out.matrix(in + "ple_key", recipe.narrow, {width, 2 * kTableRow});
  out.matrix(in + "ple_value", recipe.narrow, {recipe.hidden, 2 * kTableRow});
  out.matrix(in + "ple_conv1d", kF32, {width, kTaps});
  for (const char* name : {"key", "query", "conv"}) out.vector(in + "ple_norm_" + name + ".weight", width, 1);
}

void write_keys(Writer& out, const Recipe& recipe, size_t mtp_layers) {
  const std::string prefix = recipe.architecture + ".";
  out.key("general.architecture", recipe.architecture);
  out.key(prefix + "attention.layer_norm_rms_epsilon", 1e-6F);
  out.key(prefix + "rope.freq_base", 1e4F);
  const std::pair<const char*, size_t> sizes[] = {{"block_count", recipe.layers + mtp_layers},
                                                  {"nextn_predict_layers", mtp_layers},
                                                  {"context_length", 16384},
                                                  {"embedding_length", recipe.hidden},
                                                  {"feed_forward_length", recipe.width},
                                                  {"attention.head_count", kHeads},
                                                  {"attention.head_count_kv", kKvHeads},
                                                  {"attention.key_length", kHeadDim},
                                                  {"rope.dimension_count", kHeadDim / 2},
                                                  {"ssm.group_count", kKeyHeads},
                                                  {"ssm.time_step_rank", kValueHeads},
                                                  {"ssm.state_size", recipe.state_dim},
                                                  {"ssm.inner_size", kValueHeads * recipe.state_dim},
                                                  {"ssm.conv_kernel", kTaps},
                                                  {"expert_count", kExperts},
                                                  {"expert_used_count", recipe.experts_used},
                                                  {"expert_feed_forward_length", kExpertWidth},
                                                  {"expert_shared_feed_forward_length", recipe.width}};
  for (const auto& [name, value] : sizes) out.key(prefix + name, value);
  if (recipe.is_qwen4()) write_qwen4_keys(out, prefix);
}

void write_attention(Writer& out, const Recipe& recipe, const std::string& in, bool gated) {
  out.matrix(in + "attn_q", recipe.wide, {kHeads * kHeadDim * (gated ? 2 : 1), recipe.hidden});
  for (const char* name : {"attn_k", "attn_v"})
    out.matrix(in + name, recipe.wide, {kKvHeads * kHeadDim, recipe.hidden});
  out.matrix(in + "attn_output", recipe.narrow, {recipe.hidden, kHeads * kHeadDim});
  if (!gated) return;
  for (const char* name : {"attn_q_norm.weight", "attn_k_norm.weight"}) out.vector(in + name, kHeadDim, 1);
  if (!recipe.is_qwen4()) return;
  out.matrix(in + "indexer.q_proj", recipe.wide, {kIndexHeads * kHeadDim, recipe.hidden});
  out.matrix(in + "indexer.k_proj", recipe.wide, {kHeadDim, recipe.hidden});
  for (const char* name : {"indexer.q_norm.weight", "indexer.k_norm.weight"})
    out.vector(in + name, kHeadDim, 1);
}

void write_delta_net(Writer& out, const Recipe& recipe, const std::string& in) {
  const size_t channels = (2 * kKeyHeads + kValueHeads) * recipe.state_dim;
  out.matrix(in + "attn_qkv", recipe.wide, {channels, recipe.hidden});
  out.matrix(in + "attn_gate", recipe.wide, {kValueHeads * recipe.state_dim, recipe.hidden});
  for (const char* name : {"ssm_alpha", "ssm_beta"})
    out.matrix(in + name, kF32, {kValueHeads, recipe.hidden});
  out.matrix(in + "ssm_conv1d", kF32, {channels, kTaps});
  out.matrix(in + "ssm_out", recipe.narrow, {recipe.hidden, kValueHeads * recipe.state_dim});
  out.vector(in + "ssm_a", kValueHeads, -0.26F);
  out.vector(in + "ssm_dt.bias", kValueHeads, -2);
  out.vector(in + "ssm_norm.weight", recipe.state_dim, 1);
}

void write_feed_forward(Writer& out, const Recipe& recipe, const std::string& in, bool experts) {
  const std::string suffix = experts ? "_shexp" : "";
  for (const char* name : {"ffn_gate", "ffn_up"})
    out.matrix(in + name + suffix, recipe.wide, {recipe.width, recipe.hidden});
  out.matrix(in + "ffn_down" + suffix, recipe.narrow, {recipe.hidden, recipe.width});
  if (!experts) return;
  const bool exact = recipe.wide == kF32;
  out.matrix(in + "ffn_gate_inp", kF32, {kExperts, recipe.hidden});
  out.matrix(in + "ffn_gate_inp_shexp", kF32, {recipe.hidden});
  out.matrix(in + "ffn_gate_exps", exact ? kF32 : kQ4_K, {kExperts, kExpertWidth, recipe.hidden});
  out.matrix(in + "ffn_up_exps", exact ? kF32 : kIq2S, {kExperts, kExpertWidth, recipe.hidden});
  out.matrix(in + "ffn_down_exps", exact ? kF32 : kQ5_0, {kExperts, recipe.hidden, kExpertWidth});
}

}  // namespace

TinyFile::TinyFile(TinyKind kind, size_t vocabulary, bool mtp)
    : path(std::filesystem::temp_directory_path() / fmt::format("quoll-tiny-{}.gguf", ::getpid())) {
  const Recipe recipes[] = {{"qwen35moe", 256, 96, 4, kQ6_K, kQ8_0},
                            {"qwen35", 48, 70, 4, kBF16, kF16},
                            {"llama", 64, 96, 2, kQ8_0, kF32},
                            {"qwen35moe", 64, 96, 4, kF32, kF32, 32, 4},
                            {"qwen4exp", 256, 96, 4, kQ6_K, kQ8_0}};
  const Recipe& recipe = recipes[static_cast<size_t>(kind)];
  const bool hybrid = kind != TinyKind::kPlain;
  Writer out;
  write_keys(out, recipe, mtp ? 1 : 0);
  // Blocks come from a small pool, so many rows differ only if each has many blocks.
  const Type short_blocks = kind == TinyKind::kMoe ? kQ8_0 : kF16;
  out.matrix("token_embd", vocabulary > kTinyVocabulary ? short_blocks : recipe.wide,
             {vocabulary, recipe.hidden});
  write_input(out, recipe, "output_norm", "output_hc", false);
  for (size_t layer = 0; layer < recipe.layers + (mtp ? 1 : 0); ++layer) {
    const std::string in = fmt::format("blk.{}.", layer);
    write_input(out, recipe, in + "attn_norm", in + "hc_attn", true);
    write_input(out, recipe, in + (hybrid ? "post_attention_norm" : "ffn_norm"), in + "hc_ffn", true);
    if (recipe.is_qwen4() && layer == 1) write_ngrams(out, recipe, in);
    if (hybrid && layer < 3)
      write_delta_net(out, recipe, in);
    else
      write_attention(out, recipe, in, hybrid);
    write_feed_forward(out, recipe, in, recipe.architecture == "qwen35moe" || recipe.is_qwen4());
    if (layer < recipe.layers) continue;
    out.matrix(in + "nextn.eh_proj", recipe.wide, {recipe.hidden, 2 * recipe.hidden});
    out.vector(in + "nextn.enorm.weight", recipe.hidden, 1);
    out.vector(in + "nextn.hnorm.weight", (recipe.is_qwen4() ? kStreams : 1) * recipe.hidden, 1);
    write_input(out, recipe, in + "nextn.shared_head_norm", in + "nextn.hc_head", false);
  }
  out.save(path);
}

Checkpoint tiny_checkpoint(TinyKind kind, size_t vocabulary, bool mtp) {
  return Checkpoint(TinyFile(kind, vocabulary, mtp).path);
}

}  // namespace quoll::test
