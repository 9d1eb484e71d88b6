#pragma once

#include "backend/weight_map.h"
#include "formats/checkpoint.h"
#include "model/config.h"

namespace quoll {

// A model's dimensions and the places of its weights. Binding finds each tensor under its container's name
// and checks its shape, from headers alone. The files stay open without their checkpoints.
struct BoundModel {
  BoundModel(const Checkpoint& checkpoint, const RopeOverrides& rope = {});  // NOLINT(*-explicit-*)

  // With the MTP head in `checkpoint`, which may be the model's own.
  BoundModel with_mtp_head(const Checkpoint& checkpoint) const;

  Config config;
  WeightMap weights;
};

// Whether the files hold an MTP head; and whether they hold no model beside it.
bool has_mtp_head(const Checkpoint& checkpoint);
bool is_only_mtp_head(const Checkpoint& checkpoint);

}  // namespace quoll
