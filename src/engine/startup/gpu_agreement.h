// Whether a GPU's results differ from the CPU's by more than rounding.
//
// Rounding grows from layer to layer, and sends some tokens to other experts, until it would hide a fault. So
// each half of a layer is given the CPU's input, and what it adds to that is compared. The bound is measured
// on the same weights: by how much the CPU itself differs when its input is rounded once more. A last run
// shows that the passes are as good when they are not interrupted.
#pragma once

#include <string>

#include "engine/startup/gpu_trial.h"

namespace quoll {

// Of one phase, at the site that comes nearest to its bound or goes furthest past it.
struct Finding {
  Phase phase{};
  std::string site;  // "the attention of layer 3"
  double error = 0;  // as a share of the result's length
  double bound = 1;
  double logits_apart = 0;  // in a typical row of the uninterrupted run
  std::string failure;      // if the GPU could not run the phase

  bool passes() const { return failure.empty() && error <= bound; }
  std::string describe() const;
};

enum class Verdict { kAgrees, kDraftsDiffer, kDiffers };

struct Agreement {
  std::vector<Finding> findings;

  Verdict verdict() const;
  std::string reason() const;  // the first finding that does not pass
};

// Each makes the same model, as Trial needs it. One exists at a time.
struct Contestants {
  std::function<std::unique_ptr<Model>(KvTypes kv_type)> on_cpu;
  std::function<std::unique_ptr<Model>()> on_gpu;
  KvTypes kv_type;      // the GPU's
  int activation_bits;  // to which the GPU may round the rows that it multiplies
};

// The fewest bits for these weights.
int activation_bits(const Checkpoint& checkpoint, std::string_view api);

// Leaves out drafts if the GPU's model does not roll back. Throws if the GPU cannot run another phase.
Agreement compare_with_cpu(const Contestants& contestants);

}  // namespace quoll
