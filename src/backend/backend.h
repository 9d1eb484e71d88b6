// The operations of the forward pass, coarse enough that a device can fuse each one.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "backend/shapes.h"
#include "base/token.h"

namespace quoll {

class Backend;
struct WeightMap;

// Indices into a WeightMap.
enum class MatrixId : uint32_t {};
enum class VectorId : uint32_t {};

// Activations, [rows of the batch, hidden]. Only a model with several streams has the last two, and there a
// row of kResidual or kJoined holds all streams.
enum class RowsId : uint32_t { kResidual, kNormed, kUpdate, kJoined };

// Saved states are used only by the version that computed them. Raise this with any change that moves
// one bit of a result, or the layout of a page or of DeltaNet's state. arithmetic_test.cc has its digests.
constexpr uint32_t kArithmeticVersion = 5;

// Replay buffers grow in steps of this many rows, so that one can be used again for a different number. A
// prompt has at most so many unverified tokens.
constexpr size_t kReplayRows = 16;
constexpr size_t kMaxUnverified = 64;  // of one sequence

enum class BufferKind { kPage, kState, kReplay };

// Device memory that holds part of a sequence's state. It may outlive its back end.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual size_t size() const = 0;
  virtual void clear() = 0;
  virtual void copy_from(const Buffer& other) = 0;  // of the same size and back end

  // The bytes, in the back end's own layout. Any thread may call these beside a forward pass that does
  // not write the buffer.
  virtual void read(size_t offset, std::span<uint8_t> out) const = 0;
  virtual void write(size_t offset, std::span<const uint8_t> in) = 0;
};

using Position = std::array<int32_t, 3>;  // time, row, column

// With n = norm(each stream) / count, the input is the streams' sum of sigmoid(up silu(down n)) * n, and
// their shares of the result are 2 sigmoid(inject n). The division is in the norm's weights.
struct StreamGates {
  MatrixId down{}, up{};
  std::optional<MatrixId> inject;  // a head has none
};

// What turns the residual into the input of a sublayer or of a head: a norm, and gates if there are streams.
struct InputWeights {
  VectorId norm{};
  std::optional<StreamGates> gates;
};

struct IndexerWeights {
  MatrixId query{}, key{};
  VectorId query_norm{}, key_norm{};
};

struct NgramWeights {
  size_t table = 0;  // index in NgramShape and WeightMap
  MatrixId key{}, value{};
  VectorId key_norm{}, query_norm{}, convolution_norm{}, convolution{};
};

struct AttentionWeights {
  size_t slot = 0;  // index among its back end's attention layers
  MatrixId query{}, key{}, value{}, output{};
  VectorId query_norm{}, key_norm{};                                      // if the shape norms heads
  std::optional<VectorId> query_bias, key_bias, value_bias, output_bias;  // only on the CPU
  IndexerWeights indexer;                                                 // if the shape has one
  // Tokens at the start of a sequence that this layer has no row for: 1 in the MTP head, else 0. The other
  // rows of its first page move up, so that page ends early and each page still depends on no later token.
  size_t skipped = 0;

  // Where the token with this index lies in its page.
  size_t place_of(size_t index) const { return index < kPageTokens ? index - skipped : index % kPageTokens; }

  // How many positions of `page` that token sees.
  size_t seen_by(size_t index, size_t page) const {
    return (index / kPageTokens > page ? kPageTokens : index % kPageTokens + 1) - (page == 0 ? skipped : 0);
  }
};

struct DeltaNetWeights {
  size_t slot = 0;  // index among its back end's DeltaNet layers
  MatrixId qkv{}, gate{}, alpha{}, beta{}, output{};
  VectorId convolution{};
  VectorId decay_rate{};  // -exp(A_log)
  VectorId decay_bias{}, output_norm{};
};

// down(silu(gate x) * up x)
struct MlpWeights {
  MatrixId gate{}, up{}, down{};
};

struct RouterWeights {
  MatrixId experts{}, shared_gate{};
};

// projection [norm(a token's embedding); norm(the hidden state of the token before)], for each stream
struct MtpInputWeights {
  VectorId embedding_norm{}, hidden_norm{};
  MatrixId projection{};
  std::optional<MatrixId> hidden_projection;  // the second half of its columns, if they are stored apart
};

struct Layer {
  std::optional<NgramWeights> ngrams;
  InputWeights mixer_input;
  std::variant<AttentionWeights, DeltaNetWeights> mixer;
  InputWeights ffn_input;
  MlpWeights mlp;  // the dense network, or the shared expert
  RouterWeights router;
  std::vector<MlpWeights> experts;
  Backend* backend = nullptr;  // once it is loaded
};

// Everything a back end must know to lay out its memory.
struct ModelShape {
  size_t hidden = 0;
  size_t vocabulary = 0;
  float norm_epsilon = 0;
  std::vector<bool> recurrent;  // for each layer: DeltaNet, not attention
  AttentionShape attention;
  DeltaNetShape delta_net;
  FeedForwardShape feed_forward;
  StreamShape streams;
  NgramShape ngrams;
  KvTypes kv_type;
  size_t max_rows = 0;
  size_t max_output_rows = 0;
  bool approximate_head = false;  // estimate logits from a low-bit copy of the LM head, where that pays
  // The MTP head's layer is among the attention layers, and a Run's `recurrent` holds the last hidden state.
  bool mtp = false;

  size_t residual_width() const { return streams.count * hidden; }
  size_t delta_net_layers() const { return static_cast<size_t>(std::ranges::count(recurrent, true)); }
  size_t attention_layers() const { return recurrent.size() - delta_net_layers() + (mtp ? 1 : 0); }
};

// The rows of a batch that belong to one sequence, and that sequence's memory.
struct Run {
  size_t first_row = 0;
  size_t rows = 0;
  size_t unverified = 0;  // the last rows, which go to the replay buffer and leave `recurrent` as it is
  size_t past = 0;        // tokens before the first row
  std::span<const std::shared_ptr<Buffer>> pages;
  Buffer* recurrent = nullptr;
  Buffer* replay_buffer = nullptr;
  std::span<const float> hidden_before;  // for join_hidden(), in place of the one in `recurrent`
  // The first rows of `replay_buffer`, by which `recurrent` has yet to advance. Only with `replays_in_pass`.
  size_t accepted = 0;
  size_t length = 0;  // if not 0, attention is not causal: each row sees so many tokens. Only on the CPU
};

inline const Run& run_of(std::span<const Run> runs, size_t row) {
  return *(std::ranges::upper_bound(runs, row, {}, &Run::first_row) - 1);
}

constexpr size_t kAllLogits = SIZE_MAX;
constexpr size_t kDraftLogits = kAllLogits - 1;  // in place of a count: the best few, and only very likely

struct Batch {
  std::vector<Run> runs;
  std::vector<Token> tokens;
  std::vector<std::span<const float>> embeddings;  // for each row; empty where the token counts
  std::vector<Position> positions;
  std::vector<size_t> logit_rows;
  std::vector<size_t> exact_logits;  // for each of those, as in Row
  std::vector<size_t> hidden_rows;
  std::optional<RowsId> hidden_from;  // if not from the rows that head() reads
};

struct StateSizes {
  size_t page_bytes = 0;
  size_t recurrent_bytes = 0;
  size_t replay_bytes_per_row = 0;
  // Buffers for which the back end has set RAM aside, whether they exist or not. With such pages, no two
  // sequences of a batch may share one.
  size_t reserved_pages = 0, reserved_states = 0;
  bool replays_in_pass = false;  // the back end heeds Run::accepted, which spares it a replay()
};

// The memory that a model takes on a back end.
struct Footprint {
  StateSizes states;
  std::vector<uint64_t> matrix_bytes;  // by MatrixId; an expert's count even if it is read on demand
  uint64_t approximate_head_bytes = 0;
  uint64_t scratch_bytes = 0;  // only from cpu_footprint()
};

// For batch.logit_rows and batch.hidden_rows. They serve until the next pass.
struct PassResults {
  std::vector<std::span<const float>> logits, hidden;
  std::vector<bool> has_estimates;  // as in Logits
};

// Of a cache of experts, since the start. An expert counts once in a pass, however many rows chose it.
struct CacheTraffic {
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t bytes = 0;  // brought into it, or read for it in vain
};

struct ExpertTraffic {
  CacheTraffic disk, gpu;
};

class BufferAllocator {
 public:
  virtual ~BufferAllocator() = default;
  virtual std::unique_ptr<Buffer> allocate(BufferKind kind, size_t bytes) = 0;  // zeroed
};

// A device may run each operation at once, or record them all and run them at the end of the pass.
class Backend : public BufferAllocator {
 public:
  // For the log: "CPU, avx2, 2 threads".
  virtual std::string description() const = 0;

  // The same for any two back ends whose results and buffers are equal bit for bit: "cpu avx2".
  virtual std::string arithmetic() const = 0;

  virtual ExpertTraffic traffic() const = 0;

  // Reads the weights that are not absent from the map. Called once, first.
  virtual Footprint load(const ModelShape& shape, const WeightMap& weights) = 0;

  // One forward pass. `batch` stays alive until head() or finish() ends it; finish() gives no results.
  // An add_ operation adds its result to `sum`.
  virtual void begin(const Batch& batch) = 0;
  virtual void embed(RowsId out) = 0;  // into each stream
  virtual void rms_norm(RowsId in, VectorId weight, RowsId out) = 0;
  virtual void add_attention(const AttentionWeights& weights, RowsId in, RowsId sum) = 0;
  virtual void add_delta_net(const DeltaNetWeights& weights, RowsId in, RowsId sum) = 0;
  virtual void add_mlp(const MlpWeights& weights, RowsId in, RowsId sum) = 0;
  virtual void add_experts(const Layer& layer, RowsId in, RowsId sum) = 0;  // routed and shared
  virtual PassResults head(RowsId in) = 0;
  virtual void finish() {}

  // Only for a model with several streams. add_to_streams() gives each the multiple of `update` that the last
  // read_streams() found for it.
  virtual void read_streams(const InputWeights& weights, RowsId streams, RowsId out) = 0;
  virtual void clear(RowsId rows) = 0;  // after read_streams() into kNormed
  virtual void add_to_streams(RowsId update, RowsId streams) = 0;
  virtual void add_ngrams(const NgramWeights& weights, RowsId streams) = 0;

  // A hint before the first layer: add_ngrams() will read these tokens' rows.
  virtual void expect_ngrams(const NgramWeights& /*weights*/) {}

  // A hint before a layer's mixer: its router will see about norm(x).
  virtual void expect_experts(const Layer& /*layer*/, RowsId /*x*/) {}

  // A hint before the last layer: of what follows, only the batch's results and this layer's keys and values
  // will be read.
  virtual void drop_unread_rows(const Layer& /*last*/, RowsId /*x*/, RowsId /*scratch*/) {}

  // For each row of the last add_experts(): by how much its last expert scored over the best one left out.
  // Empty if the back end does not know.
  virtual std::vector<float> routing_margins() const { return {}; }

  // For a pass that moves from one back end to another, or that is probed.
  virtual void read_rows(RowsId rows, std::span<float> out) = 0;
  virtual void write_rows(RowsId rows, std::span<const float> in) = 0;

  // For the MTP head. store_keys() is the part of add_attention() that later rows depend on.
  virtual void join_hidden(const MtpInputWeights& weights, RowsId embedded, RowsId hidden, RowsId out) = 0;
  virtual void store_keys(const AttentionWeights& weights, RowsId in) = 0;
  virtual void keep_hidden(RowsId hidden) = 0;  // for the join_hidden() of a later pass

  // As in Logits, for a row that has estimates.
  virtual void make_exact(size_t /*index*/, size_t /*count*/, std::span<const uint64_t> /*among*/) {}

  // Advances `recurrent` by the first `rows` rows of `replay_buffer`. `layers` are all of this back end's.
  virtual void replay(std::span<const Layer> layers, const Buffer& replay_buffer, size_t rows,
                      Buffer& recurrent) = 0;
};

}  // namespace quoll
