#pragma once

#include <cstdint>
#include <vector>

#include "backend/weight_map.h"

namespace quoll {

struct LayerBytes {
  uint64_t dense = 0;
  uint64_t routed = 0;
};

// Of one layer's weights: as the back end holds them, and as a GPU would.
struct LayerCosts {
  LayerBytes held, on_gpu;
  uint64_t on_host = 0;  // the part of `held` that stays on the CPU when a GPU has the layer
};

// The size of a model, and what a token costs.
struct ModelCosts {
  uint64_t parameters = 0;
  uint64_t weight_bytes = 0;             // as held in memory
  uint64_t approximate_head_bytes = 0;   // part of weight_bytes
  uint64_t head_bytes = 0;               // of the exact LM head
  uint64_t bytes_per_token = 0;          // of weights read to decode one token
  uint64_t multiply_adds_per_token = 0;  // in prefill: without the head and attention's scores
  uint64_t kv_bytes_per_token = 0;
  uint64_t recurrent_bytes = 0;    // DeltaNet's state, for each sequence and each saved copy
  uint64_t replay_bytes = 0;       // for each sequence with up to kReplayRows unverified tokens
  uint64_t scratch_bytes = 0;      // of a forward pass, logits included; only in a plan
  uint64_t table_bytes = 0;        // of n-gram tables, which stay in their files
  uint64_t table_cache_bytes = 0;  // the pages of those that a batch has the system read ahead

  // Parts of weight_bytes, for placing them.
  std::vector<LayerCosts> layers;  // and then one for the LM head with the MTP head
  uint64_t embedding_bytes = 0;    // in that last one too, if the table is also the head
};

ModelCosts count_costs(const ModelShape& shape, const WeightMap& weights, const Footprint& held);

// What attention adds to the cost of a token that follows `depth` others.
struct AttentionCosts {
  uint64_t bytes = 0;
  uint64_t multiply_adds = 0;
};

AttentionCosts attention_costs(ModelShape shape, size_t depth);

}  // namespace quoll
