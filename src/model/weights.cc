#include "model/weights.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace quoll {
namespace {

// A tensor's name in GGUF, and in Hugging Face and MLX folders.
struct Name {
  std::string gguf, folder;

  Name operator+(const Name& rest) const { return {gguf + rest.gguf, folder + rest.folder}; }
};

const Name kWeight = {".weight", ".weight"};

// Of Qwen4's streams.
const Name kMixerGates = {"hc_attn_", "attn_hyper_connection."};
const Name kFfnGates = {"hc_ffn_", "mlp_hyper_connection."};
const Name kInject = {"inject", "block_inject_weight"};

// One of the matrices that read the same input.
struct Projection {
  Name module;
  size_t rows;
};

// What precedes the names of an MTP head that is no numbered block, in a folder or in a GGUF file of
// Ollama's.
std::optional<std::string> mtp_prefix(const Checkpoint& checkpoint) {
  for (const std::string prefix :
       {"mtp.", "model.mtp.", "language_model.mtp.", "model.language_model.mtp.", ""})
    if (checkpoint.find(prefix + "pre_fc_norm_hidden.weight") != nullptr) return prefix;
  return std::nullopt;
}

class Binder {
 public:
  Binder(const Checkpoint& checkpoint, BoundModel& model)
      : checkpoint_(checkpoint),
        config_(model.config),
        map_(model.weights),
        gguf_names_(checkpoint.is_gguf()) {
    if (checkpoint.is_gguf()) return;
    for (const char* prefix : {"model.language_model.", "language_model.model."})
      if (checkpoint.find(std::string(prefix) + "embed_tokens.weight") != nullptr) root_.folder = prefix;
    // Of Qwen4's two layouts for MLX, only the one that also stacks its gates has added the 1.
    norms_lack_one_ = config_.is_qwen4() ? has(layer_name(0) + kMixerGates + kInject + kWeight)
                                         : config_.attention.gated && !converted_by_mlx();
  }

  void bind() {
    const Name head = {"output", has({"", "lm_head.weight"}) ? "lm_head" : "language_model.lm_head"};
    const bool tied = config_.tied_head && !has(head + kWeight);
    const std::vector<size_t> shape = {config_.vocabulary, config_.hidden};
    map_.embedding = matrix(root_ + Name{"token_embd", "embed_tokens"}, shape);
    for (layer_ = 0; layer_ < config_.recurrent.size(); ++layer_)
      map_.layers.push_back(layer(layer_name(layer_), config_.recurrent[layer_]));
    layer_ = WeightMap::kOutput;
    map_.head_input = input(root_ + Name{"output_norm", "norm"},
                            root_ + Name{"output_hc_", "hyper_connection_mixer."}, false);
    map_.head = tied ? map_.embedding : matrix(has(head + kWeight) ? head : Name{"output", "lm_head"}, shape);
    if (checkpoint_.is_gguf() || config_.is_qwen4()) refuse_leftovers();
  }

  void bind_mtp() {
    layer_ = config_.recurrent.size();
    const std::optional<std::string> prefix = mtp_prefix(checkpoint_);
    if (prefix) {
      gguf_names_ = false;
      // A head without a prefix was published apart for MLX, which has added the 1 unless it is Qwen4's.
      norms_lack_one_ = config_.is_qwen4()
                            ? has(Name{"", *prefix + "layers.0."} + kMixerGates + kInject + kWeight)
                            : !prefix->empty() && (checkpoint_.is_gguf() || norms_lack_one_);
    }
    const std::string block = layer_name(layer_).gguf;
    const Name in = {block + "nextn.", prefix.value_or("")};
    map_.mtp = WeightMap::Mtp{mtp_input(in), input(in + Name{"shared_head_norm", "norm"},
                                                   in + Name{"hc_head_", "hyper_connection_mixer."}, false)};

    // Before 0.30, Ollama's converter kept the layer's prefix, and converted what follows it as in a block.
    const std::string inner = in.folder + "layers.0.";
    const bool converted = checkpoint_.find(inner + "attn_norm.weight") != nullptr;
    if (converted) {
      gguf_names_ = true;
      norms_lack_one_ = false;
    }
    map_.layers.push_back(layer({converted ? inner : block, inner}, false));
    std::get<AttentionWeights>(map_.layers.back().mixer).skipped = 1;
  }

 private:
  using Form = WeightMap::Vector::Form;

  const std::string& spell(const Name& name) const { return gguf_names_ ? name.gguf : name.folder; }
  bool has(const Name& name) const { return checkpoint_.find(spell(name)) != nullptr; }
  Name layer_name(size_t index) const {
    return root_ + Name{fmt::format("blk.{}.", index), fmt::format("layers.{}.", index)};
  }

  // MLX adds the norms' 1 when it moves the convolution's axis from [C, 1, taps] to [C, taps, 1].
  bool converted_by_mlx() const {
    for (size_t index = 0; index < config_.recurrent.size(); ++index)
      if (const Tensor* tensor = checkpoint_.find(layer_name(index).folder + "linear_attn.conv1d.weight"))
        return tensor->shape.size() == 3 && tensor->shape.back() == 1;
    return root_.folder.starts_with("language_model.");
  }

  StoredMatrix take(const std::string& name, const std::vector<size_t>& shape) {
    taken_.insert(name);
    return checkpoint_.matrix(name, shape);
  }

  // Beside a weight, MLX's scales and biases. read_config() has read the constants of an n-gram hash.
  bool is_taken(const std::string& name) const {
    const std::string module = name.substr(0, name.rfind('.')), part = name.substr(module.size());
    if (part == ".scales" || part == ".biases")
      return taken_.contains(module + ".weight") && checkpoint_.tensor(module + ".weight").type == "U32";
    if (module.ends_with(".ple.ple_embedding"))
      return part == ".layer_multipliers" || part == ".ngram_heads_vocab_sizes" ||
             part == ".ngram_heads_offsets";
    return taken_.contains(name);
  }

  // In GGUF a tensor's mere presence can change the model: with output.weight under a damaged name, the
  // head would pass for tied. Qwen4's published folders have not been seen, and may hold more than is known.
  // Only the vision tower and the MTP head may be left unread.
  void refuse_leftovers() const {
    std::vector<std::string> others = {"v.", "mm.", "mtp."};
    if (!checkpoint_.is_gguf())
      others = {"model.visual.",
                "vision_tower.",
                "visual.",
                "mtp.",
                "model.mtp.",
                "language_model.mtp.",
                "model.language_model.mtp."};
    for (size_t index = config_.recurrent.size(); has(layer_name(index) + Name{"nextn.enorm.weight", ""});
         ++index)
      others.push_back(layer_name(index).gguf);
    for (const auto& entry : checkpoint_.tensors()) {
      const std::string& name = entry.first;
      if (!is_taken(name) && std::ranges::none_of(others, [&](auto& p) { return name.starts_with(p); }))
        throw Error(
            Code::kBadFile,
            "{} holds the tensor {}, which has no place in the model that its keys describe. Download "
            "or convert the model again.",
            entry.second.file->path().string(), printable(name));
    }
  }

  // The forward pass has no biases or extra scales, and leaving one out would give wrong text.
  StoredMatrix stored(const Name& module, const std::vector<size_t>& shape) {
    for (const char* extra : {".bias", ".scale", ".weight_scale_inv", ".global_scale"})
      if (has(module + Name{extra, extra}))
        throw Error(
            Code::kUnsupported,
            "{} holds the tensor {}{}, which Quoll cannot apply. Use a GGUF, MLX or BF16 release of a "
            "Qwen model.",
            checkpoint_.path().string(), spell(module), extra);
    return take(spell(has(module) ? module : module + kWeight), shape);  // a folder's experts have no suffix
  }

  // The matrix of each of `count` experts, which one tensor holds; or with a count of 1, a plain matrix.
  std::vector<StoredMatrix> stored_for_each(size_t count, const Name& module, size_t rows, size_t cols) {
    const StoredMatrix all =
        stored(module, count == 1 ? std::vector{rows, cols} : std::vector{count, rows, cols});
    std::vector<StoredMatrix> each;
    for (size_t i = 0; i < count; ++i) each.push_back(all.slice(i * rows, rows));
    return each;
  }

  // Projections of one input are tensors of their own, or else ranges of the rows of `stack`, in the order
  // given. The result is [count][parts], as each expert has a stack of its own.
  std::vector<std::vector<StoredMatrix>> projections(const Name& stack, const std::vector<Projection>& parts,
                                                     size_t count = 1, size_t streams = 1) {
    const size_t cols = streams * config_.hidden;
    size_t rows = 0;
    for (const Projection& part : parts) rows += part.rows;
    const bool is_stacked = has(stack) || has(stack + kWeight);
    std::vector<StoredMatrix> sources;
    if (is_stacked) sources = stored_for_each(count, stack, rows, cols);
    std::vector<std::vector<StoredMatrix>> result(count);
    size_t first_row = 0;
    for (const Projection& part : parts) {
      if (!is_stacked) sources = stored_for_each(count, part.module, part.rows, cols);
      for (size_t i = 0; i < count; ++i) result[i].push_back(sources[i].slice(first_row, part.rows));
      if (is_stacked) first_row += part.rows;
    }
    return result;
  }

  MatrixId add(const StoredMatrix& source, bool routed = false) {
    map_.matrices.push_back({source, layer_, routed});
    return static_cast<MatrixId>(map_.matrices.size() - 1);
  }

  MatrixId matrix(const Name& module, const std::vector<size_t>& shape) { return add(stored(module, shape)); }

  VectorId vector(const Name& name, const std::vector<size_t>& shape, Form form = Form::kPlain) {
    map_.vectors.push_back({take(spell(name), shape), layer_, form});
    return static_cast<VectorId>(map_.vectors.size() - 1);
  }

  VectorId norm(const Name& module, size_t width) {
    return vector(module + kWeight, {width}, norms_lack_one_ ? Form::kLacksOne : Form::kPlain);
  }

  // `plain` is the norm of a model with one stream.
  InputWeights input(const Name& plain, const Name& gates, bool injects) {
    if (!config_.is_qwen4()) return {norm(plain, config_.hidden)};
    const auto [count, rank] = config_.streams;
    const Name down = gates + Name{"down", "input_mix_weight_down"}, inject = gates + kInject;
    InputWeights weights{norm(gates + Name{"norm", "hc_norm"}, count * config_.hidden), StreamGates()};
    map_.vectors.back().factor = 1 / static_cast<float>(count);
    if (injects) {
      const Name stack = {gates.gguf + "down_inject", has(inject + kWeight) ? "" : down.folder};
      const std::vector<StoredMatrix> both =
          projections(stack, {{down, rank}, {inject, count}}, 1, count).front();
      weights.gates = {.down = add(both[0]), .inject = add(both[1])};
    } else {
      weights.gates->down = matrix(down, {rank, count * config_.hidden});
    }
    weights.gates->up = matrix(gates + Name{"up", "input_mix_weight_up"}, {count * config_.hidden, rank});
    return weights;
  }

  IndexerWeights indexer(const Name& in, const IndexerShape& shape) {
    const std::vector<StoredMatrix> both =
        projections(in + Name{"qk_proj", "index_qk_proj"},
                    {{in + Name{"q_proj", "q_proj"}, shape.heads * shape.head_dim},
                     {in + Name{"k_proj", "k_proj"}, shape.head_dim}})
            .front();
    return {add(both[0]), add(both[1]), norm(in + Name{"q_norm", "q_layernorm"}, shape.head_dim),
            norm(in + Name{"k_norm", "k_layernorm"}, shape.head_dim)};
  }

  // A table is one tensor, or numbered ones: the shards of transformers or mlx-vlm, or mlx-lm's heads.
  std::vector<StoredMatrix> ngram_table(const Name& module, const NgramHash& hash) {
    std::vector<Name> names;
    for (const char* label : {".shard_", ".shards.", "."}) {
      const auto shard = [&] { return module + Name{".", fmt::format("{}{}", label, names.size())}; };
      while (has(shard() + kWeight)) names.push_back(shard());
    }
    if (names.empty()) names = {module};
    std::vector<StoredMatrix> shards;
    uint64_t rows = 0;
    for (const Name& name : names) {
      const std::vector<size_t>& shape = checkpoint_.tensor(spell(name + kWeight)).shape;
      rows += shards.emplace_back(stored(name, {shape.empty() ? 0 : shape.front(), config_.ngrams.row})).rows;
    }
    for (size_t head = 0; head < hash.sizes.size(); ++head)
      if (const uint64_t end = hash.offsets[head] + hash.sizes[head]; end > rows)
        throw Error(Code::kBadFile,
                    "{}: the n-gram table {} has {} rows, and its hash needs {} or more. Download or convert "
                    "the whole model again.",
                    checkpoint_.path().string(), spell(module), rows, end);
    return shards;
  }

  std::optional<NgramWeights> ngrams(const Name& layer) {
    const NgramShape& shape = config_.ngrams;
    const auto hash = std::ranges::find(shape.tables, layer_, &NgramHash::layer);
    if (hash == shape.tables.end()) return std::nullopt;
    const Name in = layer + Name{"ple_", "ple."};
    const size_t width = config_.streams.count * config_.hidden, joined = shape.heads() * shape.row;
    map_.ngram_tables.push_back(
        ngram_table({"per_layer_token_embd", in.folder + "ple_embedding.ngram_embedding"}, *hash));
    const auto on_host = [&](const Name& module, size_t rows) {
      const MatrixId id = matrix(in + module, {rows, joined});
      map_.matrices.back().stays_on_host = true;
      return id;
    };
    return NgramWeights{map_.ngram_tables.size() - 1,
                        on_host({"key", "key_proj"}, width),
                        on_host({"value", "value_proj"}, config_.hidden),
                        norm(in + Name{"norm_key", "norm_key"}, width),
                        norm(in + Name{"norm_query", "norm_query"}, width),
                        norm(in + Name{"norm_conv", "norm_conv"}, width),
                        vector(in + Name{"conv1d", "conv1d"} + kWeight, {width, shape.taps})};
  }

  MtpInputWeights mtp_input(const Name& in) {
    const size_t hidden = config_.hidden;
    MtpInputWeights weights{norm(in + Name{"enorm", "pre_fc_norm_embedding"}, hidden),
                            norm(in + Name{"hnorm", "pre_fc_norm_hidden"}, config_.streams.count * hidden)};
    if (config_.is_qwen4() && !gguf_names_) {
      weights.projection = matrix(in + Name{"", "fc_embedding"}, {hidden, hidden});
      weights.hidden_projection = matrix(in + Name{"", "fc_hidden"}, {hidden, hidden});
    } else {
      weights.projection = matrix(in + Name{"eh_proj", "fc"}, {hidden, 2 * hidden});
    }
    return weights;
  }

  AttentionWeights attention(const Name& layer) {
    const AttentionShape& shape = config_.attention;
    const Name in = layer + Name{"attn_", "self_attn."};
    const size_t kv_rows = shape.kv_heads * shape.head_dim;
    AttentionWeights weights;
    const std::vector<StoredMatrix> qkv =
        projections(in + Name{"qkv", "qkv_proj"}, {{in + Name{"q", "q_proj"}, shape.query_rows()},
                                                   {in + Name{"k", "k_proj"}, kv_rows},
                                                   {in + Name{"v", "v_proj"}, kv_rows}})
            .front();
    weights.query = add(qkv[0]);
    weights.key = add(qkv[1]);
    weights.value = add(qkv[2]);
    weights.output = matrix(in + Name{"output", "o_proj"}, {config_.hidden, shape.heads * shape.head_dim});
    if (shape.gated) {
      weights.query_norm = norm(in + Name{"q_norm", "q_norm"}, shape.head_dim);
      weights.key_norm = norm(in + Name{"k_norm", "k_norm"}, shape.head_dim);
    }
    if (shape.indexer)
      weights.indexer = indexer(layer + Name{"indexer.", "self_attn.indexer."}, *shape.indexer);
    return weights;
  }

  DeltaNetWeights delta_net(const Name& layer) {
    const DeltaNetShape& shape = config_.delta_net;
    const Name in = layer + Name{"", "linear_attn."};
    DeltaNetWeights weights;
    // Not a folder's in_proj_qkvz and in_proj_ba: those interleave their parts head by head.
    const std::vector<StoredMatrix> qkv_gate =
        projections(in + Name{"attn_qkv_gate", ""},
                    {{in + Name{"attn_qkv", "in_proj_qkv"}, shape.channels()},
                     {in + Name{"attn_gate", "in_proj_z"}, shape.value_width()}})
            .front();
    const std::vector<StoredMatrix> beta_alpha =
        projections(in + Name{"ssm_beta_alpha", ""},
                    {{in + Name{"ssm_beta", "in_proj_b"}, shape.value_heads},
                     {in + Name{"ssm_alpha", "in_proj_a"}, shape.value_heads}})
            .front();
    weights.qkv = add(qkv_gate[0]);
    weights.gate = add(qkv_gate[1]);
    weights.alpha = add(beta_alpha[1]);
    weights.beta = add(beta_alpha[0]);
    weights.output = matrix(in + Name{"ssm_out", "out_proj"}, {config_.hidden, shape.value_width()});
    weights.convolution = vector(in + Name{"ssm_conv1d", "conv1d"} + kWeight, {shape.channels(), shape.taps});
    weights.decay_rate = vector(in + Name{"ssm_a", "A_log"}, {shape.value_heads},
                                checkpoint_.is_gguf() ? Form::kPlain : Form::kLogOfNegated);
    const Name bare_bias = in + Name{"ssm_dt", "dt_bias"};
    weights.decay_bias =
        vector(has(bare_bias) ? bare_bias : bare_bias + Name{".bias", ""}, {shape.value_heads});
    weights.output_norm = vector(in + Name{"ssm_norm", "norm"} + kWeight, {shape.value_dim});
    return weights;
  }

  std::vector<MlpWeights> mlps(const Name& prefix, const Name& suffix, size_t width, bool routed = false,
                               size_t count = 1) {
    const auto module = [&](const std::string& part) { return prefix + Name{part, part + "_proj"} + suffix; };
    const auto gate_up =
        projections(module("gate_up"), {{module("gate"), width}, {module("up"), width}}, count);
    const std::vector<StoredMatrix> down = stored_for_each(count, module("down"), config_.hidden, width);
    std::vector<MlpWeights> all;
    for (size_t i = 0; i < count; ++i)
      all.push_back({add(gate_up[i][0], routed), add(gate_up[i][1], routed), add(down[i], routed)});
    return all;
  }

  // Experts share their tensors, or each has its own, which bear Hugging Face's names in any container.
  std::vector<MlpWeights> experts(const Name& layer) {
    const FeedForwardShape& shape = config_.feed_forward;
    const auto expert = [&](size_t index) { return fmt::format("{}mlp.experts.{}.", spell(layer), index); };
    if (checkpoint_.find(expert(0) + "down_proj.weight") == nullptr) {
      const bool by_mlx = has(layer + Name{"", "mlp.switch_mlp.down_proj.weight"});
      return mlps(layer + Name{"ffn_", by_mlx ? "mlp.switch_mlp." : "mlp.experts."}, {"_exps", ""},
                  shape.expert_width, /*routed=*/true, shape.experts);
    }
    std::vector<MlpWeights> all;
    for (size_t i = 0; i < shape.experts; ++i)
      all.push_back(mlps({expert(i), expert(i)}, {"_proj", ""}, shape.expert_width, /*routed=*/true).front());
    return all;
  }

  Layer layer(const Name& in, bool recurrent) {
    const FeedForwardShape& shape = config_.feed_forward;
    Layer result;
    result.ngrams = ngrams(in);
    result.mixer_input = input(in + Name{"attn_norm", "input_layernorm"}, in + kMixerGates, true);
    if (recurrent)
      result.mixer = delta_net(in);
    else
      result.mixer = attention(in);
    result.ffn_input = input(
        in + Name{config_.attention.gated ? "post_attention_norm" : "ffn_norm", "post_attention_layernorm"},
        in + kFfnGates, true);
    if (shape.experts == 0) {
      result.mlp = mlps(in + Name{"ffn_", "mlp."}, {}, shape.width).front();
      return result;
    }
    result.router = {matrix(in + Name{"ffn_gate_inp", "mlp.gate"}, {shape.experts, config_.hidden}),
                     matrix(in + Name{"ffn_gate_inp_shexp", "mlp.shared_expert_gate"}, {1, config_.hidden})};
    result.mlp = mlps(in + Name{"ffn_", "mlp.shared_expert."}, {"_shexp", ""}, shape.width).front();
    result.experts = experts(in);
    return result;
  }

  const Checkpoint& checkpoint_;
  const Config& config_;
  WeightMap& map_;
  size_t layer_ = WeightMap::kOutput;  // that is being bound
  bool gguf_names_;
  Name root_ = {"", "model."};
  bool norms_lack_one_ = false;  // Hugging Face stores w for a norm that multiplies by 1 + w
  std::set<std::string> taken_;
};

}  // namespace

BoundModel::BoundModel(const Checkpoint& checkpoint, const RopeOverrides& rope)
    : config(read_config(checkpoint, rope)) {
  Binder(checkpoint, *this).bind();
}

BoundModel BoundModel::with_mtp_head(const Checkpoint& checkpoint) const {
  BoundModel extended = *this;
  Binder(checkpoint, extended).bind_mtp();
  return extended;
}

bool has_mtp_head(const Checkpoint& checkpoint) {
  return mtp_prefix(checkpoint) || std::ranges::any_of(checkpoint.tensors(), [](const auto& entry) {
           return entry.first.ends_with(".nextn.eh_proj.weight");
         });
}

bool is_only_mtp_head(const Checkpoint& checkpoint) {
  return has_mtp_head(checkpoint) && std::ranges::none_of(checkpoint.tensors(), [](const auto& entry) {
           return entry.first.starts_with("blk.0.") || entry.first.find("layers.1.") != std::string::npos;
         });
}

}  // namespace quoll
