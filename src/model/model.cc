#include "model/model.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace quoll {
namespace {

// kX is the residual stream, or all of Qwen4's. Both halves of a layer add their result to it.
constexpr RowsId kX = RowsId::kResidual, kNormed = RowsId::kNormed, kUpdate = RowsId::kUpdate;

void read_input(Backend& ops, const InputWeights& input, RowsId from, RowsId out) {
  input.gates ? ops.read_streams(input, from, out) : ops.rms_norm(from, input.norm, out);
}

// X += sublayer(input(X)), where each of several streams takes its own share of the result.
template <class AddTo>
void add_sublayer(Backend& ops, const InputWeights& input, const AddTo& add_to) {
  read_input(ops, input, kX, kNormed);
  if (!input.gates) return add_to(kX);
  ops.clear(kUpdate);
  add_to(kUpdate);
  ops.add_to_streams(kUpdate, kX);
}

void add_mixer(Backend& ops, const Layer& layer) {
  if (layer.ngrams) ops.add_ngrams(*layer.ngrams, kX);
  if (!layer.experts.empty()) ops.expect_experts(layer, kX);
  add_sublayer(ops, layer.mixer_input, [&](RowsId sum) {
    if (const auto* delta_net = std::get_if<DeltaNetWeights>(&layer.mixer))
      ops.add_delta_net(*delta_net, kNormed, sum);
    else
      ops.add_attention(std::get<AttentionWeights>(layer.mixer), kNormed, sum);
  });
}

void add_feed_forward(Backend& ops, const Layer& layer) {
  add_sublayer(ops, layer.ffn_input, [&](RowsId sum) {
    layer.experts.empty() ? ops.add_mlp(layer.mlp, kNormed, sum) : ops.add_experts(layer, kNormed, sum);
  });
}

// The MTP head's hidden state is what the LM head reads, or else the streams that it is read from. The other
// rows are free once the last layer is done.
struct MtpRows {
  RowsId hidden, spare, joined;
};

MtpRows mtp_rows(const WeightMap& weights) {
  return weights.head_input.gates ? MtpRows{kX, kUpdate, RowsId::kJoined} : MtpRows{kNormed, kX, kX};
}

// The MTP head's row for a token needs the previous token's hidden state, and is kept with the later of the
// two, at its position: rotary embeddings are relative, so for text nothing changes.
void start_mtp(Backend& ops, const WeightMap& weights, RowsId out) {
  const MtpRows rows = mtp_rows(weights);
  ops.embed(rows.spare);
  ops.join_hidden(weights.mtp->input, rows.spare, rows.hidden, out);
}

// What later drafts need of these rows: the last hidden state, keys and values.
void feed_mtp(Backend& ops, const WeightMap& weights) {
  const MtpRows rows = mtp_rows(weights);
  start_mtp(ops, weights, rows.joined);
  ops.keep_hidden(rows.hidden);
  read_input(ops, weights.layers.back().mixer_input, rows.joined, rows.spare);
  ops.store_keys(std::get<AttentionWeights>(weights.layers.back().mixer), rows.spare);
}

void require(bool condition, const char* rule) {
  if (!condition) throw std::logic_error(rule);
}

}  // namespace

ModelShape model_shape(const BoundModel& model, const ModelOptions& options) {
  const Config& config = model.config;
  return {.hidden = config.hidden,
          .vocabulary = config.vocabulary,
          .norm_epsilon = config.norm_epsilon,
          .recurrent = config.recurrent,
          .attention = config.attention,
          .delta_net = config.delta_net,
          .feed_forward = config.feed_forward,
          .streams = config.streams,
          .ngrams = config.ngrams,
          .kv_type = options.kv_type,
          .max_rows = options.max_rows,
          .max_output_rows = options.max_output_rows,
          .approximate_head = options.approximate_head,
          .mtp = model.weights.mtp.has_value()};
}

ModelCosts measure_model(const BoundModel& model, const ModelOptions& options, const CpuOptions& cpu) {
  const ModelShape shape = model_shape(model, options);
  return count_costs(shape, model.weights, cpu_footprint(shape, model.weights, cpu));
}

std::vector<Row> text_rows(std::span<const Token> tokens, size_t position) {
  std::vector<Row> rows;
  rows.reserve(tokens.size());
  for (const Token token : tokens) {
    const auto index = static_cast<int32_t>(position++);
    rows.push_back({token, {index, index, index}});
  }
  return rows;
}

Model::Model(const BoundModel& model, LayerSplit backend, const ModelOptions& options)
    : config_(model.config),
      options_(options),
      backend_(std::move(backend)),
      buffers_(backend_),
      weights_(options.layers.empty() ? model.weights : model.weights.select(options.layers, true)) {
  if (!options.layers.empty()) config_.recurrent.clear();
  for (const size_t layer : options.layers) config_.recurrent.push_back(model.config.recurrent[layer]);
  ModelShape shape = model_shape(model, options);
  shape.recurrent = config_.recurrent;
  const Footprint footprint = backend_.load(shape, weights_);
  costs_ = count_costs(shape, weights_, footprint);
  sizes_ = footprint.states;
  buffers_.reserve(BufferKind::kPage, sizes_.reserved_pages * BufferPool::footprint(sizes_.page_bytes));
  buffers_.reserve(BufferKind::kState,
                   sizes_.reserved_states * BufferPool::footprint(sizes_.recurrent_bytes));
  weights_.matrices = std::vector<WeightMap::Matrix>();  // which keep the files open
  weights_.vectors.clear();
  weights_.ngram_tables.clear();
}

void Model::check(std::span<const Segment> batch) const {
  size_t rows = 0;
  size_t outputs = 0;
  for (const Segment& segment : batch) {
    require(!segment.rows.empty() && segment.unverified <= segment.rows.size(), "a segment lacks rows");
    require(segment.unverified <= kMaxUnverified, "a segment has too many unverified tokens");
    require(segment.unverified == 0 || options_.rolls_back, "this model takes no unverified tokens");
    require(segment.sequence->unverified_ == 0, "a sequence's unverified tokens were never committed");
    require(std::ranges::count(batch, segment.sequence, &Segment::sequence) == 1,
            "a batch names a sequence twice");
    rows += segment.rows.size();
    for (const Row& row : segment.rows) {
      outputs += row.wants_logits ? 1 : 0;
      require(row.embedding.empty() || row.embedding.size() == config_.hidden,
              "an embedding has the wrong size");
      if (row.embedding.empty() && (row.token < 0 || static_cast<size_t>(row.token) >= config_.vocabulary))
        throw Error(Code::kInvalidInput, "Token {} is outside the model's vocabulary. Use ids from 0 to {}.",
                    row.token, config_.vocabulary - 1);
    }
  }
  require(rows <= options_.max_rows && outputs <= options_.max_output_rows, "a batch is larger than planned");
}

// Before a buffer is written, its other owners are left with the old contents.
void Model::unshare(BufferKind kind, std::shared_ptr<Buffer>& buffer) {
  if (buffer.use_count() == 1) {
    // use_count() does not synchronise. Dropping a copy does, with a thread that was reading the buffer.
    std::shared_ptr<Buffer>(buffer).reset();
    return;
  }
  std::shared_ptr<Buffer> copy = buffers_.take(kind, buffer->size(), BufferPool::Contents::kAny);
  copy->copy_from(*buffer);
  buffer = std::move(copy);
}

void Model::add_pages(Sequence& sequence, size_t rows) {
  if (sequence.length_ % kPageTokens != 0)
    unshare(BufferKind::kPage, sequence.pages_[sequence.length_ / kPageTokens]);
  while (sequence.pages_.size() * kPageTokens < sequence.length_ + rows)
    sequence.pages_.push_back(
        buffers_.take(BufferKind::kPage, sizes_.page_bytes, BufferPool::Contents::kZero));
}

// Gives the sequence memory of its own for everything that this segment will write.
void Model::make_room(const Segment& segment) {
  Sequence& sequence = *segment.sequence;
  using enum BufferPool::Contents;
  if (sizes_.page_bytes > 0) {
    sequence.pages_.resize(ceil_div(sequence.length_, kPageTokens));
    add_pages(sequence, segment.rows.size());
  }
  if (sizes_.recurrent_bytes == 0) return;
  if (sequence.recurrent_ == nullptr)
    sequence.recurrent_ = buffers_.take(BufferKind::kState, sizes_.recurrent_bytes, kZero);
  unshare(BufferKind::kState, sequence.recurrent_);
  if (segment.unverified == 0) return;
  // A pass can write its unverified rows over the accepted ones, once it has read those.
  const size_t bytes = round_up(segment.unverified, kReplayRows) * sizes_.replay_bytes_per_row;
  if (sequence.replay_buffer_.use_count() == 1 && sequence.replay_buffer_->size() >= bytes) return;
  replay(sequence);
  sequence.replay_buffer_ = buffers_.take(BufferKind::kReplay, bytes, kAny);
}

// Sequences that share a page have it at the same index.
void Model::separate_pages(std::span<const Segment> batch) {
  for (size_t i = 1; i < batch.size(); ++i) {
    auto& own = batch[i].sequence->pages_;
    for (const Segment& earlier : batch.first(i))
      for (size_t at = 0; at < std::min(own.size(), earlier.sequence->pages_.size()); ++at)
        if (own[at] == earlier.sequence->pages_[at]) unshare(BufferKind::kPage, own[at]);
  }
}

void Model::show(PassStage stage, Backend& ops) {
  if (!probe_) return;
  std::vector<float> rows(batch_.tokens.size() * config_.streams.count * config_.hidden);
  ops.read_rows(kX, rows);
  probe_(stage, rows);
  ops.write_rows(kX, rows);
}

void Model::run_layer(const Layer& layer) {
  Backend& ops = *layer.backend;
  add_mixer(ops, layer);
  show(PassStage::kMixer, ops);
  add_feed_forward(ops, layer);
  show(PassStage::kFeedForward, ops);
}

void Model::describe(std::span<const Segment> batch) {
  if (sizes_.reserved_pages > 0) separate_pages(batch);
  Batch& out = batch_;
  out = {};
  for (const Segment& segment : batch) {
    const Sequence& sequence = *segment.sequence;
    out.runs.push_back({out.tokens.size(),
                        segment.rows.size(),
                        segment.unverified,
                        sequence.length_,
                        sequence.pages_,
                        sequence.recurrent_.get(),
                        sequence.replay_buffer_.get(),
                        {},
                        sequence.accepted_});
    for (const Row& row : segment.rows) {
      if (row.wants_logits) {
        out.logit_rows.push_back(out.tokens.size());
        out.exact_logits.push_back(row.exact_logits);
      }
      if (row.wants_hidden) out.hidden_rows.push_back(out.tokens.size());
      out.tokens.push_back(row.token);
      out.embeddings.push_back(row.embedding);
      out.positions.push_back(row.position);
    }
  }
}

const Outputs& Model::finish_pass() {
  const PassResults results = backend_.back().head(kNormed);
  outputs_ = {{}, results.hidden};
  for (size_t i = 0; i < results.logits.size(); ++i)
    outputs_.logits.emplace_back(results, i, backend_.back());
  return outputs_;
}

const Outputs& Model::forward(std::span<const Segment> batch, const std::function<bool()>& cancel) {
  check(batch);
  outputs_ = {};
  if (batch.empty()) return outputs_;
  for (const Segment& segment : batch) make_room(segment);
  describe(batch);

  backend_.begin(batch_);
  for (const Layer& layer : weights_.layers)
    if (layer.ngrams) layer.backend->expect_ngrams(*layer.ngrams);
  Backend* ops = weights_.layers.front().backend;
  ops->embed(kX);
  show(PassStage::kInput, *ops);
  for (const Layer& layer : std::span(weights_.layers).first(weights_.depth())) {
    if (cancel && cancel()) {
      backend_.finish();
      throw PassCancelled();
    }
    if (std::exchange(ops, layer.backend) != layer.backend) backend_.hand_over();
    // Never true with an MTP head, whose layer comes last and needs every row's hidden state.
    if (&layer == &weights_.layers.back() && !probe_) ops->drop_unread_rows(layer, kX, kNormed);
    run_layer(layer);
  }
  read_input(*ops, weights_.head_input, kX, kNormed);
  if (has_mtp()) feed_mtp(*ops, weights_);
  finish_pass();
  for (const Segment& segment : batch) {
    Sequence& sequence = *segment.sequence;
    sequence.length_ += segment.rows.size() - segment.unverified;
    sequence.unverified_ = segment.unverified;
    sequence.accepted_ = 0;
    if (segment.unverified == 0) sequence.replay_buffer_ = nullptr;
  }
  return outputs_;
}

const Outputs& Model::mtp_forward(std::span<const MtpRow> batch) {
  std::vector<Segment> segments;
  for (const MtpRow& one : batch) {
    require(has_mtp() && one.sequence->length_ > 0, "the MTP head has nothing to draft from");
    require(one.hidden.size() == (one.ahead == 0 ? 0 : config_.streams.count * config_.hidden),
            "a hidden state has the wrong size");
    segments.push_back({one.sequence, {&one.row, 1}});
  }
  check(segments);
  for (const MtpRow& one : batch) {
    if (one.ahead == 0) one.sequence->pages_.resize(ceil_div(one.sequence->length_, kPageTokens));
    add_pages(*one.sequence, one.ahead + 1);
  }
  describe(segments);
  for (size_t i = 0; i < batch.size(); ++i) {
    batch_.runs[i].past += batch[i].ahead;
    batch_.runs[i].hidden_before = batch[i].hidden;
  }

  batch_.hidden_from = mtp_rows(weights_).hidden;

  Backend& ops = backend_.back();
  backend_.begin(batch_);
  start_mtp(ops, weights_, kX);
  show(PassStage::kInput, ops);
  run_layer(weights_.layers.back());
  read_input(ops, weights_.mtp->head_input, kX, kNormed);
  return finish_pass();
}

void Model::commit(Sequence& sequence, size_t accepted) {
  require(accepted <= sequence.unverified_, "more tokens are accepted than were unverified");
  if (sequence.recurrent_ != nullptr) sequence.accepted_ += accepted;
  // Keys and values past the new length are simply written over.
  sequence.length_ += accepted;
  sequence.unverified_ = 0;
  sequence.pages_.resize(std::min(sequence.pages_.size(), ceil_div(sequence.length_, kPageTokens)));
  if (sequence.accepted_ == 0) sequence.replay_buffer_ = nullptr;
  if (!sizes_.replays_in_pass) replay(sequence);
}

void Model::replay(Sequence& sequence) {
  if (sequence.accepted_ == 0) return;
  Sequence replayed = std::exchange(sequence, {});  // a failure leaves no half of a state to be saved
  unshare(BufferKind::kState, replayed.recurrent_);
  backend_.replay(weights_.layers, *replayed.replay_buffer_, replayed.accepted_, *replayed.recurrent_);
  replayed.accepted_ = 0;
  replayed.replay_buffer_ = nullptr;
  sequence = std::move(replayed);
}

}  // namespace quoll
