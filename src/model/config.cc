#include "model/config.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "base/error.h"
#include "model/config_keys.h"
#include "model/encoder_config.h"
#include "model/qwen4_config.h"

namespace quoll {
namespace {

struct RopeSettings {
  size_t dims = 0;
  double base = 0;
  std::vector<int64_t> sections;  // pairs for time, row and column; empty for one position
  std::string scaling;
  double factor = 1;
  size_t original_context = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  std::optional<double> magnitude;
};

// YaRN slows the pairs that turn less than beta_slow times over the trained context, keeps those that
// turn more than beta_fast times, and blends between.
void apply_yarn(const RopeSettings& settings, Rope& rope) {
  const auto dims = static_cast<double>(settings.dims);
  const auto pair_turning = [&](double turns) {
    return dims * std::log(static_cast<double>(settings.original_context) / (turns * 2 * std::numbers::pi)) /
           (2 * std::log(settings.base));
  };
  const double low = std::max(std::floor(pair_turning(settings.beta_fast)), 0.0);
  const double high = std::min(std::ceil(pair_turning(settings.beta_slow)), dims - 1);
  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
    const double ramp = std::clamp((static_cast<double>(pair) - low) / std::max(high - low, 0.001), 0.0, 1.0);
    rope.frequencies[pair] *= 1 - ramp + ramp / settings.factor;
  }
  rope.magnitude = static_cast<float>(settings.magnitude.value_or(1 + 0.1 * std::log(settings.factor)));
}

void override_rope(const RopeOverrides& overrides, RopeSettings& settings) {
  if (overrides.yarn) settings.scaling = *overrides.yarn ? "yarn" : "none";
  settings.base = overrides.base.value_or(settings.base);
  settings.factor = overrides.factor.value_or(settings.factor);
  settings.original_context = overrides.original_context.value_or(settings.original_context);
  if (overrides.factor.value_or(1) != 1 && settings.scaling != "yarn")
    throw Error(Code::kInvalidInput,
                "--rope-scale needs --rope-scaling yarn, the only scaling that Quoll has.");
  if (overrides.yarn.value_or(false) && !overrides.factor && settings.factor <= 1)
    throw Error(Code::kInvalidInput, "--rope-scaling yarn needs a factor. Add one, such as --rope-scale 4.");
}

void set_rope(const ConfigKeys& keys, RopeSettings settings, const RopeOverrides& overrides, Config& config) {
  override_rope(overrides, settings);
  const bool yarn = settings.scaling == "yarn";
  if (!yarn && settings.scaling != "none" && settings.scaling != "default")
    keys.refuse(fmt::format("the rope scaling '{}'", printable(settings.scaling)));
  if (settings.dims == 0 || settings.dims % 2 != 0 || settings.dims > config.attention.head_dim)
    keys.refuse(
        fmt::format("{} rotary dimensions in a head of {}", settings.dims, config.attention.head_dim));
  if (settings.base <= 1 || (yarn && settings.factor < 1)) keys.refuse("a rope base or YaRN factor below 1");
  settings.sections.resize(3);

  Rope& rope = config.attention.rope;
  for (size_t pair = 0; pair < settings.dims / 2; ++pair) {
    rope.frequencies.push_back(
        std::pow(settings.base, -2.0 * static_cast<double>(pair) / static_cast<double>(settings.dims)));
    const bool has_axis = static_cast<int64_t>(pair / 3) < settings.sections[pair % 3];
    rope.axes.push_back(static_cast<uint8_t>(has_axis ? pair % 3 : 0));
  }
  config.max_context = config.trained_context;
  if (!yarn) return;
  apply_yarn(settings, rope);
  const double stretched = static_cast<double>(settings.original_context) * settings.factor;
  config.max_context =
      std::max(config.max_context, static_cast<size_t>(std::min<double>(stretched, kMaxContext)));
}

bool has_experts(const Config& config) {
  return config.architecture == "qwen35moe" || config.architecture == "qwen4exp";
}

std::vector<bool> every_nth_is_attention(const ConfigKeys& keys, size_t layers) {
  const size_t interval =
      keys.has("full_attention_interval") ? keys.size("full_attention_interval", kMaxLayers) : 4;
  std::vector<bool> recurrent(layers);
  for (size_t layer = 0; layer < layers; ++layer) recurrent[layer] = (layer + 1) % interval != 0;
  return recurrent;
}

// Some converters give the kv heads for each layer, with 0 for a DeltaNet layer.
void read_gguf_layers(const ConfigKeys& keys, bool hybrid, Config& config) {
  size_t layers = keys.size("block_count", kMaxLayers);
  if (const auto* drafting = keys.find<int64_t>("nextn_predict_layers");
      drafting != nullptr && *drafting != 0)
    layers -= keys.checked("nextn_predict_layers", *drafting, layers - 1);
  config.recurrent = hybrid ? every_nth_is_attention(keys, layers) : std::vector<bool>(layers);
  const auto for_each_layer = [&](const char* key) {
    const auto& values = *keys.find<std::vector<int64_t>>(key);
    if (values.size() < layers) keys.reject(key, "has fewer entries than the model has layers");
    return std::span(values).first(layers);
  };

  constexpr const char* kKvHeads = "attention.head_count_kv";
  if (std::get_if<std::vector<int64_t>>(keys.any(kKvHeads)) != nullptr) {
    const auto counts = for_each_layer(kKvHeads);
    std::set<int64_t> distinct(counts.begin(), counts.end());
    if (hybrid && distinct.erase(0) > 0)
      for (size_t layer = 0; layer < layers; ++layer) config.recurrent[layer] = counts[layer] == 0;
    if (distinct.size() != 1) keys.refuse("a head_count_kv that differs between attention layers");
    config.attention.kv_heads = keys.checked(kKvHeads, *distinct.begin(), kMaxHeads);
  } else {
    config.attention.kv_heads = keys.has(kKvHeads) ? keys.size(kKvHeads, kMaxHeads) : config.attention.heads;
  }
  if (hybrid && keys.has("attention.recurrent_layers")) {
    const auto flags = for_each_layer("attention.recurrent_layers");
    config.recurrent.assign(flags.begin(), flags.end());
  }
}

RopeSettings read_gguf_rope(const ConfigKeys& keys, const Config& config) {
  RopeSettings rope;
  const bool partial = config.attention.gated || keys.has("rope.dimension_count");
  rope.dims = partial ? keys.size("rope.dimension_count", kMaxWidth) : config.attention.head_dim;
  rope.base = keys.positive("rope.freq_base", config.attention.gated ? std::nullopt : std::optional(1e4));
  if (const auto* sections = keys.find<std::vector<int64_t>>("rope.dimension_sections"))
    rope.sections = *sections;
  rope.factor = keys.positive("rope.scaling.factor", 1);
  rope.scaling = keys.text("rope.scaling.type", rope.factor == 1 ? "none" : "linear");
  constexpr const char* kOriginal = "rope.scaling.original_context_length";
  rope.original_context = keys.has(kOriginal) ? keys.size(kOriginal, kMaxContext) : config.trained_context;
  rope.beta_fast = keys.positive("rope.scaling.yarn_beta_fast", rope.beta_fast);
  rope.beta_slow = keys.positive("rope.scaling.yarn_beta_slow", rope.beta_slow);
  return rope;
}

Config read_gguf_config(const Checkpoint& checkpoint, const RopeOverrides& overrides) {
  Config config;
  config.architecture = checkpoint.metadata().get<std::string>("general.architecture");
  const ConfigKeys keys(checkpoint.metadata(), {config.architecture + "."});
  if (config.architecture == "clip")
    throw Error(
        Code::kUnsupported,
        "{} is a vision projector (mmproj, architecture clip), not a language model. Name the model's "
        "main GGUF file.",
        checkpoint.path().string());
  const bool hybrid = has_experts(config) || config.architecture == "qwen35";
  if (!hybrid && config.architecture != "llama")
    keys.refuse(fmt::format("the architecture '{}'", printable(config.architecture)));
  if (checkpoint.find("rope_freqs.weight") != nullptr) keys.refuse("Llama 3's rope scaling");

  config.hidden = keys.lanes("embedding_length");
  const Tensor& embedding = checkpoint.tensor("token_embd.weight");
  config.vocabulary = embedding.shape.empty() ? 0 : embedding.shape.front();
  config.trained_context = keys.size("context_length", kMaxContext);
  config.norm_epsilon = static_cast<float>(keys.positive("attention.layer_norm_rms_epsilon"));
  config.attention.heads = keys.size("attention.head_count", kMaxHeads);
  config.attention.head_dim =
      keys.has("attention.key_length")
          ? keys.lanes("attention.key_length")
          : keys.lanes("attention.head_count", config.hidden / config.attention.heads);
  if (keys.has("attention.value_length") && keys.lanes("attention.value_length") != config.attention.head_dim)
    keys.refuse("an attention.value_length that differs from the size of its keys");
  config.attention.gated = hybrid;
  config.attention.rope.adjacent_pairs = !hybrid;  // the converter for Llama permutes the rows of q and k
  read_gguf_layers(keys, hybrid, config);
  set_rope(keys, read_gguf_rope(keys, config), overrides, config);
  if (hybrid) {
    const size_t value_heads = keys.size("ssm.time_step_rank", kMaxHeads);
    const auto* reordered = keys.find<int64_t>("ssm.v_head_reordered");
    config.delta_net = {keys.size("ssm.group_count", kMaxHeads),
                        value_heads,
                        keys.lanes("ssm.state_size"),
                        keys.lanes("ssm.inner_size", keys.size("ssm.inner_size", kMaxWidth) / value_heads),
                        keys.size("ssm.conv_kernel", kMaxTaps),
                        reordered == nullptr || *reordered != 0};
  }
  if (has_experts(config)) {
    const size_t experts = keys.size("expert_count", kMaxWidth);
    config.feed_forward = {keys.size("expert_shared_feed_forward_length", kMaxWidth), experts,
                           keys.size("expert_used_count", experts),
                           keys.size("expert_feed_forward_length", kMaxWidth)};
  } else {
    config.feed_forward.width = keys.size("feed_forward_length", kMaxWidth);
  }
  return config;
}

std::vector<bool> read_layer_types(const ConfigKeys& keys, size_t layers, bool may_be_sparse) {
  const auto* types = keys.find<std::vector<std::string>>("layer_types");
  if (types == nullptr) return every_nth_is_attention(keys, layers);
  if (types->size() != layers)
    keys.reject("layer_types", "does not have one entry for each of num_hidden_layers");
  std::vector<bool> recurrent;
  for (const std::string& type : *types) {
    const bool is_sparse = may_be_sparse && (type == "indexed_attention" || type == "qwen_sparse_attention");
    if (type != "linear_attention" && type != "full_attention" && !is_sparse)
      keys.refuse(fmt::format("layers of the type '{}'", printable(type)));
    recurrent.push_back(type == "linear_attention");
  }
  return recurrent;
}

RopeSettings read_json_rope(const Metadata& json, const Config& config) {
  const ConfigKeys keys(json, {"text_config.rope_parameters.", "text_config.rope_scaling.",
                               "rope_parameters.", "rope_scaling.", "text_config.", ""});
  const bool hybrid = config.attention.gated;
  RopeSettings rope;
  const double part = keys.positive("partial_rotary_factor", hybrid ? std::nullopt : std::optional(1.0));
  rope.dims = static_cast<size_t>(static_cast<double>(config.attention.head_dim) * std::min(part, 2.0));
  rope.base = keys.positive("rope_theta", hybrid ? std::nullopt : std::optional(1e4));
  if (const auto* sections = keys.find<std::vector<int64_t>>("mrope_section")) rope.sections = *sections;
  rope.scaling = keys.text("rope_type", keys.text("type", "default"));
  rope.factor = keys.positive("factor", 1);
  constexpr const char* kOriginal = "original_max_position_embeddings";
  rope.original_context = keys.has(kOriginal) ? keys.size(kOriginal, kMaxContext) : config.trained_context;
  rope.beta_fast = keys.positive("beta_fast", rope.beta_fast);
  rope.beta_slow = keys.positive("beta_slow", rope.beta_slow);
  if (keys.has("attention_factor")) rope.magnitude = keys.positive("attention_factor");
  return rope;
}

Config read_json_config(const Metadata& json, const RopeOverrides& overrides) {
  const ConfigKeys keys(json, {"text_config.", ""});
  const std::string& type = json.get<std::string>("model_type");
  Config config;
  const auto is = [&](const std::string& family) { return type == family || type == family + "_text"; };
  if (is("qwen3_5")) config.architecture = "qwen35";
  if (is("qwen3_5_moe")) config.architecture = "qwen35moe";
  if (is("qwen4")) config.architecture = "qwen4";
  if (is("qwen4_moe") || is("qwen4_exp")) config.architecture = "qwen4exp";
  if (type == "llama") config.architecture = type;
  if (config.architecture.empty()) keys.refuse(fmt::format("the model_type '{}'", printable(type)));
  const bool hybrid = type != "llama";
  if (const std::string activation = keys.text("hidden_act", "silu");
      activation != "silu" && activation != "swish")
    keys.refuse(fmt::format("the activation '{}'", printable(activation)));
  if (keys.has("quantization_config.quant_method"))
    keys.refuse(fmt::format("weights quantised by '{}', in place of a GGUF, MLX or BF16 release",
                            printable(keys.text("quantization_config.quant_method", ""))));

  config.hidden = keys.lanes("hidden_size");
  config.vocabulary = keys.size("vocab_size", 8 * kMaxWidth);
  config.trained_context = keys.size("max_position_embeddings", kMaxContext);
  config.norm_epsilon = static_cast<float>(keys.positive("rms_norm_eps"));
  const size_t layers = keys.size("num_hidden_layers", kMaxLayers);
  config.recurrent = hybrid ? read_layer_types(keys, layers, config.is_qwen4()) : std::vector<bool>(layers);
  AttentionShape& attention = config.attention;
  attention.heads = keys.size("num_attention_heads", kMaxHeads);
  attention.kv_heads =
      keys.has("num_key_value_heads") ? keys.size("num_key_value_heads", kMaxHeads) : attention.heads;
  attention.head_dim = hybrid || keys.has("head_dim")
                           ? keys.lanes("head_dim")
                           : keys.lanes("num_attention_heads", config.hidden / attention.heads);
  attention.gated = hybrid;
  set_rope(keys, read_json_rope(json, config), overrides, config);
  if (hybrid)
    config.delta_net = {keys.size("linear_num_key_heads", kMaxHeads),
                        keys.size("linear_num_value_heads", kMaxHeads), keys.lanes("linear_key_head_dim"),
                        keys.lanes("linear_value_head_dim"), keys.size("linear_conv_kernel_dim", kMaxTaps)};
  if (has_experts(config)) {
    const size_t experts = keys.size("num_experts", kMaxWidth);
    config.feed_forward = {keys.size("shared_expert_intermediate_size", kMaxWidth), experts,
                           keys.size("num_experts_per_tok", experts),
                           keys.size("moe_intermediate_size", kMaxWidth)};
  } else {
    config.feed_forward.width = keys.size("intermediate_size", kMaxWidth);
  }
  // Either level may say it.
  for (const char* key : {"tie_word_embeddings", "text_config.tie_word_embeddings"})
    config.tied_head |= json.number(key).value_or(0) != 0;
  return config;
}

}  // namespace

Config read_config(const Checkpoint& checkpoint, const RopeOverrides& rope) {
  if (find_encoder_config(checkpoint))
    throw Error(
        Code::kUnsupported,
        "{} is an embedding or rerank model, which writes no text. Name a chat model here; `quoll -m` serves "
        "this one.",
        checkpoint.path().string());
  Config config = checkpoint.is_gguf() ? read_gguf_config(checkpoint, rope)
                                       : read_json_config(checkpoint.metadata(), rope);
  if (checkpoint.is_gguf()) config.tied_head = checkpoint.find("output.weight") == nullptr;
  const ConfigKeys keys(checkpoint.metadata(), {""});
  if (config.vocabulary == 0) keys.refuse("no vocabulary");
  if (config.attention.heads % config.attention.kv_heads != 0)
    keys.refuse("attention heads that do not divide evenly among its kv heads");
  if (config.attention.gated && config.delta_net.value_heads % config.delta_net.key_heads != 0)
    keys.refuse("DeltaNet value heads that do not divide evenly among its key heads");
  if (config.is_qwen4()) read_qwen4_config(checkpoint, config);
  return config;
}

}  // namespace quoll
