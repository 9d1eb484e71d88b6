#include "hub/suggestions.h"

#include <algorithm>

namespace quoll {
namespace {

std::vector<Suggestion> large_models(uint64_t memory) {
  // The repository without "-MTP" has files of the same names, which lack the head for speculation.
  const auto quant = [&](const char* name, uint64_t bytes, const char* note) {
    return Suggestion{.name = {"unsloth/Qwen3.6-35B-A3B-MTP-GGUF", name},
                      .bytes = bytes,
                      .fits = fits_in_memory(bytes, memory),
                      .note = note};
  };
  std::vector<Suggestion> models = {
      quant("UD-Q4_K_XL", 22'853'663'008, "The usual choice, and the closest of these to the original."),
      quant("UD-IQ4_XS", 18'209'036'576, "Four bits in less room."),
      quant("UD-IQ3_XXS", 14'069'266'720, "Three bits: smaller, and less exact."),
      quant("UD-Q2_K_XL", 12'574'128'416, "The smallest of these, and the least exact.")};
  std::ranges::find(models.begin(), models.end() - 1, true, &Suggestion::fits)->recommended = true;
  return models;
}

}  // namespace

bool fits_in_memory(uint64_t model_bytes, uint64_t memory) {
  constexpr uint64_t kHeadroom = 4'000'000'000;
  return model_bytes + kHeadroom <= memory;
}

Suggestion large_model_for(uint64_t memory) {
  const std::vector<Suggestion> models = large_models(memory);
  return *std::ranges::find(models, true, &Suggestion::recommended);
}

std::vector<Suggestion> small_models() {
  return {{.name = {"Qwen/Qwen3.5-0.8B"},
           .bytes = 1'800'000'000,
           .fits = true,
           .note = "The family's smallest: quick, and far less able."},
          {.name = {"HuggingFaceTB/SmolLM2-135M-Instruct"},
           .bytes = 270'000'000,
           .fits = true,
           .note = "Tiny, and good only for a trial."}};
}

std::vector<Suggestion> suggestions_for(uint64_t memory) {
  std::vector<Suggestion> models;
  if (memory >= kMinMemoryForLarge) models = large_models(memory);
  for (Suggestion& small : small_models()) {
    small.recommended = models.empty();
    models.push_back(std::move(small));
  }
  return models;
}

bool is_suggested(std::string_view repository) {
  return std::ranges::any_of(suggestions_for(kMinMemoryForLarge),
                             [&](const Suggestion& model) { return model.name.repository == repository; });
}

}  // namespace quoll
