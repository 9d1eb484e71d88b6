#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "backend/backend.h"
#include "formats/checkpoint.h"
#include "model/config.h"
#include "model/model.h"

namespace quoll {

struct Layer {
  VectorId mixer_norm{};
  std::variant<AttentionWeights, DeltaNetWeights> mixer;
  VectorId ffn_norm{};
  MlpWeights mlp;  // the dense network, or the shared expert
  RouterWeights router;
  std::vector<MlpWeights> experts;
};

// The multi-token-prediction head. It shares the model's embedding and output head.
struct MtpWeights {
  MtpInputWeights input;
  Layer layer;
  VectorId final_norm{};
};

struct Weights {
  MatrixId embedding{};
  std::vector<Layer> layers;
  VectorId final_norm{};
  MatrixId head{};
};

// Finds each tensor under its container's name, checks its shape, undoes the container's conventions
// and hands it to the back end. Adds the weights' share to `costs`.
Weights bind_weights(const Checkpoint& checkpoint, const Config& config, Backend& backend, ModelCosts& costs);

// Whether the files hold an MTP head; and whether they hold no model beside it.
bool has_mtp_head(const Checkpoint& checkpoint);
bool is_only_mtp_head(const Checkpoint& checkpoint);

// As bind_weights(), for the MTP head in `checkpoint`. `config` is of the model that it drafts for.
MtpWeights bind_mtp_weights(const Checkpoint& checkpoint, const Config& config, Backend& backend,
                            ModelCosts& costs);

}  // namespace quoll
