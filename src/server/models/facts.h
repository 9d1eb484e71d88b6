#pragma once

#include <nlohmann/json.hpp>

#include "engine/engine.h"
#include "text/json.h"

namespace quoll {

// What /models and /props say of a model. It outlives the engine, so that asking does not wake a sleeping
// model.
struct ModelFacts {
  explicit ModelFacts(const Engine& engine);

  bool has_vision;
  Json meta;
  Json properties;
};

}  // namespace quoll
