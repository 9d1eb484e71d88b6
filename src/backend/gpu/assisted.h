// ggml has nothing like Qwen4's sparse attention, and its n-gram table stays in a file. So a CPU back end
// assists the GPU: it holds those weights and states, and the rows go to it and back for each such operation.
#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/cpu_backend.h"

namespace quoll {

inline bool needs_assistant(const AttentionShape& attention) { return attention.indexer.has_value(); }

// A model that needs no assistant is all the GPU's.
struct AssistedShapes {
  explicit AssistedShapes(const ModelShape& whole);

  ModelShape gpu, assistant;
};

// By MatrixId: whether an assistant holds it, if the model needs one.
std::vector<bool> assistants_matrices(const WeightMap& weights);

// `gpu` itself, if the model needs none.
std::unique_ptr<Backend> with_assistant(std::unique_ptr<Backend> gpu, const AttentionShape& attention,
                                        const CpuOptions& cpu);

}  // namespace quoll
