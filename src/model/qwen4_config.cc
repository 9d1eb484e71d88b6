#include "model/qwen4_config.h"

#include <set>

#include "model/config_keys.h"
#include "model/ngram_config.h"
#include "model/unknown_keys.h"

namespace quoll {
namespace {

constexpr size_t kMaxStreams = 16;
constexpr size_t kUsualBlock = 4;  // tokens, in transformers and in every release

// Those that are read, and then those that change no result.
constexpr std::string_view kKnownGgufKeys = R"(
  block_count nextn_predict_layers context_length embedding_length full_attention_interval
  attention.head_count attention.head_count_kv attention.key_length attention.value_length
  attention.layer_norm_rms_epsilon attention.recurrent_layers attention.compress_ratios
  attention.indexer.head_count attention.indexer.key_length attention.indexer.top_k rope.dimension_count
  rope.dimension_sections rope.freq_base rope.scaling.type rope.scaling.factor
  rope.scaling.original_context_length rope.scaling.yarn_beta_fast rope.scaling.yarn_beta_slow
  ssm.conv_kernel ssm.state_size ssm.group_count ssm.time_step_rank ssm.inner_size ssm.v_head_reordered
  expert_count expert_used_count expert_feed_forward_length expert_shared_feed_forward_length
  expert_weights_norm hyper_connection.count hyper_connection.low_rank embedding_length_per_layer_input
  ple.layers ple.ngram_size ple.heads_per_ngram ple.conv_kernel ple.eos_token_id ple.layer_multipliers
  ple.head_vocab_sizes ple.head_offsets vision.

  feed_forward_length vocab_size rope.scaling.finetuned ple.image_token_id
)";

constexpr std::string_view kKnownJsonKeys = R"(
  model_type vocab_size hidden_size hidden_act num_hidden_layers layer_types full_attention_interval
  rms_norm_eps max_position_embeddings tie_word_embeddings num_attention_heads num_key_value_heads head_dim
  attention_bias attn_output_gate linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim
  linear_num_key_heads linear_num_value_heads output_gate_type intermediate_size moe_intermediate_size
  shared_expert_intermediate_size num_experts num_experts_per_tok norm_topk_prob mlp_only_layers hc_count
  hc_lowrank indexer_n_heads indexer_kv_heads indexer_head_dim indexer_budget indexer_compress_ratio
  ple_layer_ids ple_embed_dim ple_conv_kernel_size ngram_size heads_per_ngram ngram_vocab_size_base seed
  eos_token_id rope_type type rope_theta partial_rotary_factor mrope_section factor
  original_max_position_embeddings beta_fast beta_slow attention_factor quantization. quantization_config.
  vision_config.

  architectures _name_or_path transformers_version dtype torch_dtype mamba_ssm_dtype use_cache return_dict
  output_attentions output_hidden_states output_router_logits is_encoder_decoder chunk_size_feed_forward
  id2label. label2id. initializer_range attention_dropout router_aux_loss_coef bos_token_id pad_token_id
  image_token_id video_token_id vision_start_token_id vision_end_token_id language_model_only
  mrope_interleaved split_ngram_parts make_ngram_vocab_size_divisible_by number_of_conv_states mtp.
  mtp_num_hidden_layers num_mtp_layers mtp_layer_types mtp_use_dedicated_embeddings generation_config.
  unsloth_fixed
)";

bool flag_or(const ConfigKeys& keys, std::string_view key, bool fallback) {
  return keys.has(key) ? *keys.find<int64_t>(key) != 0 : fallback;
}

void set_indexer(const ConfigKeys& keys, IndexerShape shape, size_t budget, Config& config) {
  if (budget % shape.block != 0)
    keys.refuse(fmt::format("a sparse budget of {} tokens in blocks of {}", budget, shape.block));
  if (const size_t dims = 2 * config.attention.rope.frequencies.size(); dims > shape.head_dim)
    keys.refuse(fmt::format("{} rotary dimensions in an indexer's head of {}", dims, shape.head_dim));
  shape.chosen = budget / shape.block;
  config.attention.indexer = shape;
}

// One number, or one for each block, which is 0 for DeltaNet. With transformers 5.27, llama.cpp's converter
// takes every layer of the trunk for DeltaNet here.
size_t read_compress_ratio(const ConfigKeys& keys, const std::vector<bool>& recurrent) {
  constexpr const char* kKey = "attention.compress_ratios";
  const auto* ratios = std::get_if<std::vector<int64_t>>(keys.any(kKey));
  if (ratios == nullptr) return keys.size(kKey, kPageTokens);
  if (ratios->size() < recurrent.size()) keys.reject(kKey, "lacks an entry for each layer");
  std::set<int64_t> distinct;
  for (size_t layer = 0; layer < recurrent.size(); ++layer)
    if (!recurrent[layer]) distinct.insert((*ratios)[layer]);
  if (distinct.size() != 1)
    keys.refuse("an attention.compress_ratios that is not one number for all attention layers");
  const int64_t ratio =
      *distinct.begin() != 0 ? *distinct.begin() : ratios->back();  // the MTP head's, if any
  return ratio != 0 ? keys.checked(kKey, ratio, kPageTokens) : kUsualBlock;
}

void read_qwen4_gguf(const ConfigKeys& keys, Config& config) {
  config.streams = {keys.size("hyper_connection.count", kMaxStreams),
                    keys.lanes("hyper_connection.low_rank")};
  config.delta_net.sigmoid_gate = true;
  config.feed_forward.renormalised = flag_or(keys, "expert_weights_norm", true);
  set_indexer(keys,
              {keys.size("attention.indexer.head_count", kMaxHeads),
               keys.lanes("attention.indexer.key_length"), read_compress_ratio(keys, config.recurrent)},
              keys.size("attention.indexer.top_k", kMaxWidth), config);
}

// What is left out has transformers' default.
void read_qwen4_json(const ConfigKeys& keys, Config& config) {
  const auto lanes = [&](const char* key, size_t fallback) {
    return keys.lanes(key, keys.size(key, kMaxWidth, fallback));
  };
  config.streams = {keys.size("hc_count", kMaxStreams, 4), lanes("hc_lowrank", 320)};
  const std::string gate = keys.text("output_gate_type", "silu");
  if (gate != "silu" && gate != "sigmoid")
    keys.refuse(fmt::format("the output_gate_type '{}'", printable(gate)));
  config.delta_net.sigmoid_gate = gate == "sigmoid";
  config.feed_forward.renormalised = flag_or(keys, "norm_topk_prob", true);
  if (flag_or(keys, "attention_bias", false)) keys.refuse("attention_bias");
  if (!flag_or(keys, "attn_output_gate", true)) keys.refuse("no attn_output_gate");
  if (const auto* dense = keys.find<std::vector<int64_t>>("mlp_only_layers");
      dense != nullptr && !dense->empty())
    keys.refuse("mlp_only_layers");
  if (keys.size("indexer_kv_heads", kMaxHeads, 1) != 1) keys.refuse("several indexer_kv_heads");
  if (keys.text("model_type", "").starts_with("qwen4_exp") && !keys.has("indexer_n_heads"))
    keys.refuse("no indexer_n_heads");
  set_indexer(keys,
              {keys.size("indexer_n_heads", kMaxHeads, config.feed_forward.experts > 0 ? 4 : 16),
               lanes("indexer_head_dim", 256), keys.size("indexer_compress_ratio", kPageTokens, kUsualBlock)},
              keys.size("indexer_budget", kMaxWidth, 2048), config);
}

}  // namespace

void read_qwen4_config(const Checkpoint& checkpoint, Config& config) {
  const std::string prefix = config.architecture + ".";
  refuse_unknown_keys(checkpoint.metadata(), checkpoint.is_gguf() ? prefix : "",
                      checkpoint.is_gguf() ? kKnownGgufKeys : kKnownJsonKeys);
  const ConfigKeys keys(checkpoint.metadata(), checkpoint.is_gguf()
                                                   ? std::vector<std::string>{prefix}
                                                   : std::vector<std::string>{"text_config.", ""});
  checkpoint.is_gguf() ? read_qwen4_gguf(keys, config) : read_qwen4_json(keys, config);
  if (config.streams.count == 1) keys.refuse("hyper-connections of one stream");
  config.ngrams = read_ngram_shape(checkpoint, keys, config);
}

}  // namespace quoll
