// What ggml's GPU back ends assume of a graph, beyond what their supports_op checks. ggml's CPU code assumes
// none of it, so only these rules can show such a fault without a GPU. Every graph is held to them.
#pragma once

#include "backend/ggml/library.h"

namespace quoll::ggml {

// Of one product with experts. Before ggml 1.0, CUDA lists them in 48 kB of shared memory.
constexpr size_t kMaxExpertRows = 12288;

// Before the graph is allocated. Throws if the device cannot compute it, or might compute it wrongly.
void check_graph(ggml_cgraph* graph, ggml_backend_dev_t device, DeviceKind kind);

}  // namespace quoll::ggml
