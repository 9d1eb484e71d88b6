#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "engine/speculation/drafter.h"

namespace quoll::test {

// Lets a real drafter do all its work, and then draft tokens what a script says.
class ScriptedDrafter : public Drafter {
 public:
  using Script = std::function<Token(const Draft& draft, const Logits& real)>;

  ScriptedDrafter(std::unique_ptr<Drafter> real, Script script)
      : real_(std::move(real)), script_(std::move(script)) {}

  void start(const Job& job, const CheckpointPositions& checkpoints) override {
    real_->start(job, checkpoints);
  }
  void stop(const Job& job) override { real_->stop(job); }
  size_t backlog(const Job& job) override { return real_->backlog(job); }
  void catch_up(const Job& job, size_t most) override { real_->catch_up(job, most); }

  std::span<const Logits> draft_logits(std::span<const Draft> drafts) override {
    const std::span<const Logits> real = real_->draft_logits(drafts);
    values_.resize(drafts.size());
    for (size_t i = 0; i < drafts.size(); ++i) {
      values_[i].assign(real[i].begin(), real[i].end());
      values_[i][static_cast<size_t>(script_(drafts[i], real[i]))] = 1e4;
    }
    logits_.assign(values_.begin(), values_.end());
    return logits_;
  }

 private:
  std::unique_ptr<Drafter> real_;
  Script script_;
  std::vector<std::vector<float>> values_;
  std::vector<Logits> logits_;
};

}  // namespace quoll::test
