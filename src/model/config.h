#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "backend/shapes.h"
#include "formats/checkpoint.h"

namespace quoll {

// What a user may say about rotary positions in place of the model's own settings.
struct RopeOverrides {
  std::optional<bool> yarn;                // --rope-scaling yarn or none
  std::optional<double> factor;            // --rope-scale
  std::optional<size_t> original_context;  // --yarn-orig-ctx
  std::optional<double> base;              // --rope-freq-base
};

// A model's dimensions, the same whichever container they came from.
struct Config {
  std::string architecture;  // as GGUF names it: "qwen35moe", "qwen35", "qwen4exp" or "llama"; or "qwen4"
  size_t hidden = 0;
  size_t vocabulary = 0;       // rows of the head; the tokenizer may have fewer tokens
  size_t trained_context = 0;  // tokens
  size_t max_context = 0;      // trained_context, or more under YaRN
  float norm_epsilon = 0;
  bool tied_head = false;       // the embedding serves as the head, unless the files hold another
  std::vector<bool> recurrent;  // for each layer: DeltaNet, or else attention
  AttentionShape attention;
  DeltaNetShape delta_net;
  FeedForwardShape feed_forward;
  StreamShape streams;
  NgramShape ngrams;

  bool is_qwen4() const { return architecture.starts_with("qwen4"); }
};

// Throws, naming the file, if the model is not of a family that Quoll runs or makes no sense.
Config read_config(const Checkpoint& checkpoint, const RopeOverrides& rope = {});

}  // namespace quoll
