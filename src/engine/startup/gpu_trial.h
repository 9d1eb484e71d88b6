// A fixed run of passes with every kind of work that requests give a model.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "model/model.h"

namespace quoll {

// In the order in which they run. Each goes on with the sequences of those before it, so a fault in drafts
// shows in no other. A full batch gives the logits of the prompt again, in a pass of the model's largest
// size.
enum class Phase { kPrompt, kDecode, kRestored, kTogether, kFullBatch, kDrafts };
constexpr std::array<std::string_view, 6> kPhaseNames = {"prompt",      "decode",     "restored",
                                                         "two at once", "full batch", "drafts"};

// Where in the model some rows were made. The MTP head is the layer past the last.
struct Site {
  size_t layer = 0;
  std::optional<PassStage> stage;  // none: logits

  bool operator==(const Site&) const = default;
  bool operator<(const Site& other) const {
    return layer != other.layer ? layer < other.layer : stage < other.stage;
  }
};

class Trial {
 public:
  // What the model must allow at least.
  static constexpr size_t kMinRows = 32, kOutputRows = 8, kSequences = 2;
  static size_t context_for(size_t max_rows);

  // Sees each pass's logits. If `probes`, it also sees and may change the rows after each stage.
  using Observer = std::function<void(Site site, std::span<float> rows)>;

  Trial(Model& model, bool probes, Observer observer);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial();

  void run(Phase phase);

 private:
  std::vector<Row> next_rows(const Sequence& sequence, size_t count, size_t with_logits) const;
  void show(const Outputs& outputs);
  void pass(std::initializer_list<Segment> batch);
  void prefill(Sequence& sequence, size_t end, size_t max_rows);
  void restore();
  void draft();
  void mtp_forward();

  Model& model_;
  Observer observer_;
  std::vector<Token> tokens_;
  Sequence sequence_, saved_;
  size_t layer_ = 0;
};

}  // namespace quoll
