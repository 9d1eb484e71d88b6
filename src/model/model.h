#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "base/token.h"
#include "formats/checkpoint.h"
#include "model/buffer_pool.h"
#include "model/config.h"
#include "model/logits.h"
#include "model/sequence.h"

namespace quoll {

// One position of one sequence.
struct Row {
  Token token = 0;
  Position position{};               // for text, the token's index three times
  std::span<const float> embedding;  // if not empty, used in place of the token's
  bool wants_logits = false;
  bool wants_hidden = false;  // the state after the final norm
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

// One row for the MTP head, which draft tokens the token after the row's from the hidden state of the token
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
  RopeOverrides rope;
  KvTypes kv_type;
  size_t max_rows = 1024;      // in one forward pass
  size_t max_output_rows = 8;  // of those, how many may ask for logits
  bool cheap_head = true;      // where it pays
  bool rolls_back = true;      // else no row may be unverified
  std::vector<size_t> layers;  // for a trial: only these of the file's; empty: all
};

struct LayerBytes {
  uint64_t dense = 0;
  uint64_t routed = 0;
};

// Of one layer's weights: as the back end holds them, and as a GPU would.
struct LayerCosts {
  LayerBytes held, on_gpu;
};

// The size of a model, and what a token costs.
struct ModelCosts {
  uint64_t parameters = 0;
  uint64_t weight_bytes = 0;             // as held in memory
  uint64_t cheap_head_bytes = 0;         // part of those
  uint64_t bytes_per_token = 0;          // of weights read to decode one token
  uint64_t multiply_adds_per_token = 0;  // in prefill: without the head and attention's scores
  uint64_t kv_bytes_per_token = 0;
  uint64_t recurrent_bytes = 0;  // DeltaNet's state, for each sequence and each saved copy
  uint64_t replay_bytes = 0;     // for each sequence with up to kReplayRows unverified tokens
  uint64_t scratch_bytes = 0;    // of a forward pass, logits included

  // Parts of weight_bytes, for placing them.
  std::vector<LayerCosts> layers;  // and then one for the output head with the MTP head
  uint64_t embedding_bytes = 0;    // in that last one too, if the table is also the head
};

// Sees the residual stream, [rows, hidden], after each stage of a pass, and may change it.
enum class PassStage { kInput, kMixer, kFeedForward };
using Probe = std::function<void(PassStage stage, std::span<float> rows)>;

struct Layer;

// Thrown by a forward pass that was told to stop. Its sequences are in no known state.
struct PassCancelled {};

ModelShape make_plan(const Config& config, const ModelOptions& options, bool mtp);

// The costs of a model, without loading its weights.
ModelCosts measure_model(const Checkpoint& checkpoint, Backend& unused_backend, const ModelOptions& options,
                         const Checkpoint* mtp = nullptr);

// The forward pass. A row's results depend only on the rows before it in its own sequence: not on
// the batch, the number of threads, or whether the sequence was restored. One thread at a time.
class Model {
 public:
  // Reads the weights into `backend`. The checkpoints are not needed afterwards. `mtp`, which may be the same
  // one, has the MTP head to load; every pass then writes that head's keys and values too.
  Model(const Checkpoint& checkpoint, std::unique_ptr<Backend> backend, const ModelOptions& options = {},
        const Checkpoint* mtp = nullptr);
  ~Model();

  const Config& config() const { return config_; }
  const ModelOptions& options() const { return options_; }
  const ModelCosts& costs() const { return costs_; }
  const Backend& backend() const { return *backend_; }
  BufferPool& buffers() { return buffers_; }

  // Extends each sequence by its rows. Throws before changing any if a token is out of range.
  // `cancel` is asked before each layer.
  const Outputs& forward(std::span<const Segment> batch, const std::function<bool()>& cancel = {});

  // Keeps the first `accepted` of the sequence's unverified tokens and forgets the others. If that fails, the
  // sequence is left empty.
  void commit(Sequence& sequence, size_t accepted);

  // Runs the MTP head. It writes only past the end of each sequence, which must not be empty.
  bool has_mtp() const;
  const Outputs& mtp_forward(std::span<const MtpRow> batch);

  // Empty: none. With one, a GPU runs a pass in pieces.
  void set_probe(Probe probe) { probe_ = std::move(probe); }

 private:
  struct Parts;

  void check(std::span<const Segment> batch) const;
  void unshare(BufferKind holds, std::shared_ptr<Buffer>& buffer);
  void add_pages(Sequence& sequence, size_t rows);
  void make_room(const Segment& segment);
  void separate_pages(std::span<const Segment> batch);
  void show(PassStage stage);
  void run_layer(const Layer& layer);
  void describe(std::span<const Segment> batch);
  const Outputs& finish_pass();

  Config config_;
  ModelOptions options_;
  ModelCosts costs_;
  std::unique_ptr<Backend> backend_;
  BufferPool buffers_;
  std::unique_ptr<Parts> parts_;
  Outputs outputs_;
  Probe probe_;
};

}  // namespace quoll
