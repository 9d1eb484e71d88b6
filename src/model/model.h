#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/layer_split.h"
#include "base/token.h"
#include "model/buffer_pool.h"
#include "model/costs.h"
#include "model/logits.h"
#include "model/sequence.h"
#include "model/weights.h"

namespace quoll {

// One position of one sequence.
struct Row {
  Token token = 0;
  Position position{};               // for text, the token's index three times
  std::span<const float> embedding;  // if not empty, used in place of the token's
  bool wants_logits = false;
  bool wants_hidden = false;  // what the LM head reads; from mtp_forward(), what a deeper draft does
  // So many of the best logits are exact. The others may be the approximate LM head's estimates, which lie
  // below them.
  size_t exact_logits = kAllLogits;
};

// Consecutive rows that extend one sequence. A batch names each sequence once at most.
struct Segment {
  Sequence* sequence = nullptr;
  std::span<const Row> rows;
  size_t unverified = 0;  // this many of the last rows are drafts, to be settled by Model::commit()
};

// One row for the MTP head, which drafts the token after the row's from the hidden state of the token
// before.
struct MtpRow {
  Sequence* sequence = nullptr;
  Row row;
  size_t ahead = 0;               // rows between the sequence's end and this one, each from an earlier call
  std::span<const float> hidden;  // what the last of those gave, copied
};

// Rows for text that starts at `position`. None of them asks for a result.
std::vector<Row> text_rows(std::span<const Token> tokens, size_t position);

// One entry for each row that asked, in the order of the batch. Valid until the next forward pass.
struct Outputs {
  std::vector<Logits> logits;
  std::vector<std::span<const float>> hidden;
};

struct ModelOptions {
  RopeOverrides rope;  // for BoundModel
  KvTypes kv_type;
  size_t max_rows = 1024;        // in one forward pass
  size_t max_output_rows = 8;    // of those, how many may ask for logits
  bool approximate_head = true;  // where it pays
  bool rolls_back = true;        // else no row may be unverified
  std::vector<size_t> layers;    // for a trial: only these of the file's; empty: all
};

// Sees the residual streams, [rows, streams, hidden], after each stage of a pass, and may change it.
enum class PassStage { kInput, kMixer, kFeedForward };
using Probe = std::function<void(PassStage stage, std::span<float> rows)>;

// Thrown by a forward pass that was told to stop. Its sequences are in no known state.
struct PassCancelled {};

ModelShape model_shape(const BoundModel& model, const ModelOptions& options);

// The costs of a model on the CPU. It reads no weights, so an F32 matrix counts at its full size.
ModelCosts measure_model(const BoundModel& model, const ModelOptions& options, const CpuOptions& cpu);

// The forward pass. A row's results depend only on the rows before it in its own sequence: not on
// the batch, the number of threads, or whether the sequence was restored. One thread at a time.
class Model {
 public:
  // Reads the weights; `model` is not needed afterwards. If it has an MTP head, every pass writes that head's
  // keys and values too.
  Model(const BoundModel& model, LayerSplit backend, const ModelOptions& options = {});
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const Config& config() const { return config_; }
  const ModelOptions& options() const { return options_; }
  const ModelCosts& costs() const { return costs_; }
  const LayerSplit& backend() const { return backend_; }
  BufferPool& buffers() { return buffers_; }

  // Extends each sequence by its rows. Throws before changing any if a token is out of range.
  // `cancel` is asked before each layer.
  const Outputs& forward(std::span<const Segment> batch, const std::function<bool()>& cancel = {});

  // Keeps the first `accepted` of the sequence's unverified tokens and forgets the others. If that fails, the
  // sequence is left empty.
  void commit(Sequence& sequence, size_t accepted);

  // On the CPU, DeltaNet's state takes accepted tokens only in the sequence's next pass, which reads it
  // anyway. This brings it up to date now, for saving. If that fails, the sequence is left empty.
  void replay(Sequence& sequence);

  // Runs the MTP head. It writes only past the end of each sequence, which must not be empty.
  bool has_mtp() const { return weights_.mtp.has_value(); }
  const Outputs& mtp_forward(std::span<const MtpRow> batch);

  // Empty: none. With one, a GPU runs a pass in pieces.
  void set_probe(Probe probe) { probe_ = std::move(probe); }

 private:
  void check(std::span<const Segment> batch) const;
  void unshare(BufferKind kind, std::shared_ptr<Buffer>& buffer);
  void add_pages(Sequence& sequence, size_t rows);
  void make_room(const Segment& segment);
  void separate_pages(std::span<const Segment> batch);
  void show(PassStage stage, Backend& ops);
  void run_layer(const Layer& layer);
  void describe(std::span<const Segment> batch);
  const Outputs& finish_pass();

  Config config_;
  ModelOptions options_;
  ModelCosts costs_;
  LayerSplit backend_;
  BufferPool buffers_;
  WeightMap weights_;  // the ids alone
  StateSizes sizes_;
  Batch batch_;
  Outputs outputs_;
  Probe probe_;
};

}  // namespace quoll
