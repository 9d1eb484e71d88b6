#pragma once

#include <memory>
#include <utility>

#include "backend/backend.h"

namespace quoll {

// The plans for a model's first `layers` layers, and for the rest with its heads.
std::pair<ModelShape, ModelShape> split_plan(const ModelShape& plan, size_t layers);

// Runs the first `layers` layers, at least one and not all, on `front`, and everything else on `back`.
std::unique_ptr<Backend> split_layers(size_t layers, std::unique_ptr<Backend> front,
                                      std::unique_ptr<Backend> back);

}  // namespace quoll
