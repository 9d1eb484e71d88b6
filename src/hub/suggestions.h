// The models that Quoll offers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "hub/repository.h"

namespace quoll {

constexpr const char* kLargeModel = "Qwen3.6-35B-A3B";
constexpr uint64_t kMinMemoryForLarge = 7'000'000'000;  // with its experts on disk

struct Suggestion {
  ModelName name;
  uint64_t bytes = 0;
  bool fits = false;  // in memory; else its experts are read from disk
  bool recommended = false;
  std::string note;
};

// Whether a model of that size leaves room for its context and for other programs.
bool fits_in_memory(uint64_t model_bytes, uint64_t memory);

// The largest quant of the 35B that fits in so many bytes of memory, or else the smallest.
Suggestion large_model_for(uint64_t memory);

// For a machine that cannot have the 35B, the best first.
std::vector<Suggestion> small_models();

// All that the owner of so much memory can run, the best first.
std::vector<Suggestion> suggestions_for(uint64_t memory);

bool is_suggested(std::string_view repository);

}  // namespace quoll
