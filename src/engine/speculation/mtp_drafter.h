#pragma once

#include <unordered_map>
#include <vector>

#include "engine/speculation/drafter.h"
#include "model/model.h"

namespace quoll {

// Drafts with the model's own MTP head. The head's state is part of each job's sequence, so it is never
// behind.
class MtpDrafter : public Drafter {
 public:
  explicit MtpDrafter(Model& model) : model_(model) {}

  void stop(const Job& job) override { hidden_.erase(&job); }
  std::span<const Logits> draft_logits(std::span<const Draft> drafts) override;

 private:
  Model& model_;
  std::unordered_map<const Job*, std::vector<float>> hidden_;  // the head's, from its last guess
};

}  // namespace quoll
