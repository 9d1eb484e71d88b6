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
#include <vector>

#include "backend/shapes.h"
#include "base/token.h"
#include "formats/stored_matrix.h"

namespace quoll {

// Handles to things that a back end owns.
enum class MatrixId : uint32_t {};
enum class VectorId : uint32_t {};
enum class RowsId : uint32_t {};  // activations, [rows of the batch, hidden]

// Saved states are used only by the version that computed them. Raise this with any change that moves
// one bit of a result, or the layout of a page or of DeltaNet's state.
constexpr uint32_t kArithmeticVersion = 4;

// Replay buffers grow in steps of this many rows, so that one can be used again for a different number. A
// prompt has at most so many unverified tokens.
constexpr size_t kReplayRows = 16;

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

struct AttentionWeights {
  size_t slot = 0;  // index among the attention layers
  MatrixId query{}, key{}, value{}, output{};
  VectorId query_norm{}, key_norm{};  // if gated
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
  size_t slot = 0;  // index among the DeltaNet layers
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

// projection [norm(a token's embedding); norm(the hidden state of the token before)]
struct MtpInputWeights {
  VectorId embedding_norm{}, hidden_norm{};
  MatrixId projection{};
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
  KvTypes kv_type;
  size_t max_rows = 0;
  size_t max_output_rows = 0;
  bool mtp =
      false;  // its layer is among the attention layers, and a Run's `recurrent` holds the last hidden state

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
};

constexpr size_t kAllLogits = SIZE_MAX;

struct Batch {
  std::vector<Run> runs;
  std::vector<Token> tokens;
  std::vector<std::span<const float>> embeddings;  // for each row; empty where the token counts
  std::vector<Position> positions;
  std::vector<size_t> logit_rows;
  std::vector<size_t> exact_logits;  // for each of those, as in Row
  std::vector<size_t> hidden_rows;
};

struct StateSizes {
  size_t page_bytes = 0;
  size_t recurrent_bytes = 0;
  size_t replay_bytes_per_row = 0;
  // Buffers for which the back end has set RAM aside, whether they exist or not. With such pages, no two
  // sequences of a batch may share one.
  size_t reserved_pages = 0, reserved_states = 0;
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

// A device may run each operation at once or record them all; results exist only after finish().
class Backend {
 public:
  virtual ~Backend() = default;

  // For the log: "CPU, avx2, 2 threads".
  virtual std::string description() const = 0;

  // The same for any two back ends whose results and buffers are equal bit for bit: "cpu avx2".
  virtual std::string arithmetic() const = 0;

  virtual ExpertTraffic traffic() const = 0;

  // The calls that follow, in loading or in a pass, are for this layer. The output head and the MTP head
  // count as one past the last.
  virtual void enter_layer(size_t /*index*/) {}

  // Loading, in this order. Nothing large is read or takes up memory before finish_loading().
  virtual StateSizes configure(const ModelShape& plan) = 0;
  virtual MatrixId add_matrix(const StoredMatrix& matrix) = 0;
  virtual MatrixId add_embedding(const StoredMatrix& table, bool is_also_head) = 0;
  virtual std::vector<MlpWeights> add_routed(std::span<const StoredMlp> experts) = 0;  // of one layer
  virtual VectorId add_vector(std::vector<float> values) = 0;
  virtual VectorId add_convolution(
      std::vector<float> taps) = 0;  // [channels, taps], the current token's last
  // Lets head() estimate logits from a low-bit copy. Returns the copy's bytes, or 0 if it would not pay.
  virtual uint64_t add_cheap_head(MatrixId head) = 0;
  virtual RowsId add_rows() = 0;
  virtual uint64_t reserve_scratch() = 0;  // returns its bytes, those of the rows included
  virtual void finish_loading() = 0;
  virtual uint64_t bytes_of(MatrixId matrix) const = 0;  // an expert's, whenever it is held

  // Zeroed memory for a sequence.
  virtual std::unique_ptr<Buffer> allocate(BufferKind holds, size_t bytes) = 0;

  // One forward pass. `batch` stays alive until finish(), which may come early if the results are no
  // longer wanted. An add_ operation adds its result to `sum`.
  virtual void begin(const Batch& batch) = 0;
  virtual void embed(MatrixId table, RowsId out) = 0;
  virtual void rms_norm(RowsId in, VectorId weight, RowsId out) = 0;
  virtual void add_attention(const AttentionWeights& weights, RowsId in, RowsId sum) = 0;
  virtual void add_delta_net(const DeltaNetWeights& weights, RowsId in, RowsId sum) = 0;
  virtual void add_mlp(const MlpWeights& weights, RowsId in, RowsId sum) = 0;
  virtual void route(const RouterWeights& weights, RowsId in) = 0;  // for the next add_experts()
  virtual void add_experts(std::span<const MlpWeights> routed, const MlpWeights& shared, RowsId in,
                           RowsId sum) = 0;
  virtual void head(MatrixId weights, RowsId in) = 0;  // makes logits and keeps hidden states
  virtual void finish() = 0;

  // A hint before a layer's mixer: its router will see about norm(x).
  virtual void expect_experts(const RouterWeights& /*router*/, std::span<const MlpWeights> /*routed*/,
                              RowsId /*x*/, VectorId /*norm*/) {}

  // For each row of the last route(): by how much its last expert scored over the best one left out. Empty if
  // the back end does not know.
  virtual std::vector<float> routing_margins() const { return {}; }

  // For a pass that moves from one back end to another, or that is probed.
  virtual void read_rows(RowsId rows, std::span<float> out) = 0;
  virtual void write_rows(RowsId rows, std::span<const float> in) = 0;

  // For the MTP head. store_keys() is the part of add_attention() that later rows depend on.
  virtual void join_hidden(const MtpInputWeights& weights, RowsId embedded, RowsId hidden, RowsId out) = 0;
  virtual void store_keys(const AttentionWeights& weights, RowsId in) = 0;
  virtual void keep_hidden(RowsId hidden) = 0;  // for the join_hidden() of a later pass

  // Results for batch.logit_rows[index] and batch.hidden_rows[index].
  virtual std::span<const float> logits(size_t index) const = 0;
  virtual std::span<const float> hidden(size_t index) const = 0;

  // As in Logits. They serve until the next head().
  virtual bool has_estimates(size_t index) const = 0;
  virtual void make_exact(size_t index, size_t count, std::span<const uint64_t> among) = 0;

  // Advances one layer of `recurrent` by the first `rows` rows of `replay buffer`. These take the place of a
  // pass, and end with finish().
  virtual void replay_delta_net(const DeltaNetWeights& weights, const Buffer& replay_buffer, size_t rows,
                                Buffer& recurrent) = 0;
  virtual void replay_hidden(const Buffer& replay_buffer, size_t rows, Buffer& recurrent) = 0;  // and for MTP
};

}  // namespace quoll
