#include "model/model.h"

#include <algorithm>
#include <stdexcept>

#include "base/error.h"
#include "base/units.h"
#include "model/weights.h"

namespace quoll {
namespace {

// x is the residual stream. Both halves of a layer add their result to it.
void add_mixer(Backend& ops, const Layer& layer, RowsId x, RowsId normed) {
  if (!layer.experts.empty()) ops.expect_experts(layer.router, layer.experts, x, layer.ffn_norm);
  ops.rms_norm(x, layer.mixer_norm, normed);
  if (const auto* delta_net = std::get_if<DeltaNetWeights>(&layer.mixer))
    ops.add_delta_net(*delta_net, normed, x);
  else
    ops.add_attention(std::get<AttentionWeights>(layer.mixer), normed, x);
}

void add_feed_forward(Backend& ops, const Layer& layer, RowsId x, RowsId normed) {
  ops.rms_norm(x, layer.ffn_norm, normed);
  if (layer.experts.empty()) return ops.add_mlp(layer.mlp, normed, x);
  ops.route(layer.router, normed);
  ops.add_experts(layer.experts, layer.mlp, normed, x);
}

// The head's row for a token needs the hidden state of the token before, and is kept with the later of the
// two. It takes that one's position too: rotary embeddings are relative, so for text nothing changes.
void start_mtp(Backend& ops, MatrixId embedding, const MtpWeights& mtp, RowsId hidden, RowsId x) {
  ops.embed(embedding, x);
  ops.join_hidden(mtp.input, x, hidden, x);
}

// What later drafts need of these rows: keys, values and the last hidden state.
void feed_mtp(Backend& ops, MatrixId embedding, const MtpWeights& mtp, RowsId hidden, RowsId x) {
  start_mtp(ops, embedding, mtp, hidden, x);
  ops.rms_norm(x, mtp.layer.mixer_norm, x);
  ops.store_keys(std::get<AttentionWeights>(mtp.layer.mixer), x);
  ops.keep_hidden(hidden);
}

void require(bool condition, const char* rule) {
  if (!condition) throw std::logic_error(rule);
}

// A model laid out in a back end that has yet to read the weights.
struct Layout {
  Layout(const Checkpoint& checkpoint, const Config& config, const ModelOptions& options, Backend& backend,
         ModelCosts& costs, const Checkpoint* head)
      : sizes(backend.configure(make_plan(config, options, head != nullptr))),
        weights(bind_weights(checkpoint, config, backend, costs)),
        mtp(head != nullptr ? std::optional(bind_mtp_weights(*head, config, backend, costs)) : std::nullopt),
        x(backend.add_rows()),
        normed(backend.add_rows()) {
    if (options.cheap_head) costs.cheap_head_bytes = backend.add_cheap_head(weights.head);
    costs.weight_bytes += costs.cheap_head_bytes;
    if (costs.cheap_head_bytes > 0)  // the shortlist's rows come on top, and their number varies
      costs.bytes_per_token -= backend.bytes_of(weights.head) - costs.cheap_head_bytes;
    costs.scratch_bytes = backend.reserve_scratch();
    costs.kv_bytes_per_token = sizes.page_bytes / kPageTokens;
    costs.recurrent_bytes = sizes.recurrent_bytes;
    costs.replay_bytes = kReplayRows * sizes.replay_bytes_per_row;
  }

  StateSizes sizes;
  Weights weights;
  std::optional<MtpWeights> mtp;
  RowsId x, normed;
};

}  // namespace

struct Model::Parts : Layout {
  using Layout::Layout;
  Batch batch;
};

ModelShape make_plan(const Config& config, const ModelOptions& options, bool mtp) {
  return {.hidden = config.hidden,
          .vocabulary = config.vocabulary,
          .norm_epsilon = config.norm_epsilon,
          .recurrent = config.recurrent,
          .attention = config.attention,
          .delta_net = config.delta_net,
          .feed_forward = config.feed_forward,
          .kv_type = options.kv_type,
          .max_rows = options.max_rows,
          .max_output_rows = options.max_output_rows,
          .mtp = mtp};
}

ModelCosts measure_model(const Checkpoint& checkpoint, Backend& unused_backend, const ModelOptions& options,
                         const Checkpoint* mtp) {
  ModelCosts costs;
  const Layout layout(checkpoint, read_config(checkpoint, options.rope), options, unused_backend, costs, mtp);
  return costs;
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

Model::Model(const Checkpoint& checkpoint, std::unique_ptr<Backend> backend, const ModelOptions& options,
             const Checkpoint* mtp)
    : config_(with_layers(read_config(checkpoint, options.rope), options.layers)),
      options_(options),
      backend_(std::move(backend)),
      buffers_(*backend_),
      parts_(std::make_unique<Parts>(checkpoint, config_, options_, *backend_, costs_, mtp)) {
  const StateSizes& sizes = parts_->sizes;
  buffers_.reserve(BufferKind::kPage, sizes.reserved_pages * BufferPool::footprint(sizes.page_bytes));
  buffers_.reserve(BufferKind::kState, sizes.reserved_states * BufferPool::footprint(sizes.recurrent_bytes));
  backend_->finish_loading();
}

Model::~Model() = default;

void Model::check(std::span<const Segment> batch) const {
  size_t rows = 0;
  size_t outputs = 0;
  for (const Segment& segment : batch) {
    require(!segment.rows.empty() && segment.unverified <= segment.rows.size(), "a segment lacks rows");
    require(segment.unverified == 0 || options_.rolls_back, "this model takes no provisional rows");
    require(segment.sequence->unverified_ == 0, "a sequence's provisional rows were never settled");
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
void Model::unshare(BufferKind holds, std::shared_ptr<Buffer>& buffer) {
  if (buffer.use_count() == 1) {
    // use_count() does not synchronise. Dropping a copy does, with a thread that was reading the buffer.
    std::shared_ptr<Buffer>(buffer).reset();
    return;
  }
  std::shared_ptr<Buffer> copy = buffers_.take(holds, buffer->size(), BufferPool::Contents::kAny);
  copy->copy_from(*buffer);
  buffer = std::move(copy);
}

void Model::add_pages(Sequence& sequence, size_t rows) {
  if (sequence.length_ % kPageTokens != 0)
    unshare(BufferKind::kPage, sequence.pages_[sequence.length_ / kPageTokens]);
  while (sequence.pages_.size() * kPageTokens < sequence.length_ + rows)
    sequence.pages_.push_back(
        buffers_.take(BufferKind::kPage, parts_->sizes.page_bytes, BufferPool::Contents::kZero));
}

// Gives the sequence memory of its own for everything that this segment will write.
void Model::make_room(const Segment& segment) {
  Sequence& sequence = *segment.sequence;
  const StateSizes& sizes = parts_->sizes;
  using enum BufferPool::Contents;
  if (sizes.page_bytes > 0) {
    sequence.pages_.resize(ceil_div(sequence.length_, kPageTokens));
    add_pages(sequence, segment.rows.size());
  }
  if (sizes.recurrent_bytes == 0) return;
  if (sequence.recurrent_ == nullptr)
    sequence.recurrent_ = buffers_.take(BufferKind::kState, sizes.recurrent_bytes, kZero);
  unshare(BufferKind::kState, sequence.recurrent_);
  if (segment.unverified > 0)
    sequence.replay_buffer_ = buffers_.take(
        BufferKind::kReplay, round_up(segment.unverified, kReplayRows) * sizes.replay_bytes_per_row, kAny);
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

void Model::show(PassStage stage) {
  if (!probe_) return;
  std::vector<float> rows(parts_->batch.tokens.size() * config_.hidden);
  backend_->read_rows(parts_->x, rows);
  probe_(stage, rows);
  backend_->write_rows(parts_->x, rows);
}

void Model::run_layer(const Layer& layer) {
  add_mixer(*backend_, layer, parts_->x, parts_->normed);
  show(PassStage::kMixer);
  add_feed_forward(*backend_, layer, parts_->x, parts_->normed);
  show(PassStage::kFeedForward);
}

void Model::describe(std::span<const Segment> batch) {
  if (parts_->sizes.reserved_pages > 0) separate_pages(batch);
  Batch& out = parts_->batch;
  out = {};
  for (const Segment& segment : batch) {
    const Sequence& sequence = *segment.sequence;
    out.runs.push_back({out.tokens.size(), segment.rows.size(), segment.unverified, sequence.length_,
                        sequence.pages_, sequence.recurrent_.get(), sequence.replay_buffer_.get()});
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
  Backend& ops = *backend_;
  const Parts& parts = *parts_;
  ops.head(parts.weights.head, parts.normed);
  ops.finish();
  outputs_ = {};
  for (size_t i = 0; i < parts.batch.logit_rows.size(); ++i) outputs_.logits.emplace_back(ops, i);
  for (size_t i = 0; i < parts.batch.hidden_rows.size(); ++i) outputs_.hidden.push_back(ops.hidden(i));
  return outputs_;
}

const Outputs& Model::forward(std::span<const Segment> batch, const std::function<bool()>& cancel) {
  check(batch);
  outputs_ = {};
  if (batch.empty()) return outputs_;
  for (const Segment& segment : batch) make_room(segment);
  describe(batch);

  Backend& ops = *backend_;
  const Parts& parts = *parts_;
  ops.begin(parts.batch);
  ops.enter_layer(0);
  ops.embed(parts.weights.embedding, parts.x);
  show(PassStage::kInput);
  for (size_t index = 0; index < parts.weights.layers.size();) {
    if (cancel && cancel()) {
      ops.finish();
      throw PassCancelled();
    }
    run_layer(parts.weights.layers[index]);
    ops.enter_layer(++index);
  }
  ops.rms_norm(parts.x, parts.weights.final_norm, parts.normed);
  if (parts.mtp) feed_mtp(ops, parts.weights.embedding, *parts.mtp, parts.normed, parts.x);
  finish_pass();
  for (const Segment& segment : batch) {
    segment.sequence->length_ += segment.rows.size() - segment.unverified;
    segment.sequence->unverified_ = segment.unverified;
  }
  return outputs_;
}

bool Model::has_mtp() const { return parts_->mtp.has_value(); }

const Outputs& Model::mtp_forward(std::span<const MtpRow> batch) {
  std::vector<Segment> segments;
  for (const MtpRow& one : batch) {
    require(has_mtp() && one.sequence->length_ > 0, "there is nothing to look ahead from");
    require(one.hidden.size() == (one.ahead == 0 ? 0 : config_.hidden), "a hidden state has the wrong size");
    segments.push_back({one.sequence, {&one.row, 1}});
  }
  check(segments);
  for (const MtpRow& one : batch) {
    if (one.ahead == 0) one.sequence->pages_.resize(ceil_div(one.sequence->length_, kPageTokens));
    add_pages(*one.sequence, one.ahead + 1);
  }
  describe(segments);
  Parts& parts = *parts_;
  for (size_t i = 0; i < batch.size(); ++i) {
    parts.batch.runs[i].past += batch[i].ahead;
    parts.batch.runs[i].hidden_before = batch[i].hidden;
  }

  Backend& ops = *backend_;
  ops.begin(parts.batch);
  ops.enter_layer(parts.weights.layers.size());
  start_mtp(ops, parts.weights.embedding, *parts.mtp, parts.normed, parts.x);
  show(PassStage::kInput);
  run_layer(parts.mtp->layer);
  ops.rms_norm(parts.x, parts.mtp->final_norm, parts.normed);
  return finish_pass();
}

void Model::commit(Sequence& sequence, size_t accepted) {
  require(accepted <= sequence.unverified_, "more rows are accepted than were provisional");
  if (accepted > 0 && sequence.recurrent_ != nullptr) {
    Sequence replayed = std::exchange(sequence, {});  // a failure leaves no half of a state to be saved
    unshare(BufferKind::kState, replayed.recurrent_);
    for (size_t index = 0; index < parts_->weights.layers.size(); ++index) {
      backend_->enter_layer(index);
      if (const auto* delta_net = std::get_if<DeltaNetWeights>(&parts_->weights.layers[index].mixer))
        backend_->replay_delta_net(*delta_net, *replayed.replay_buffer_, accepted, *replayed.recurrent_);
    }
    if (has_mtp()) backend_->replay_hidden(*replayed.replay_buffer_, accepted, *replayed.recurrent_);
    backend_->finish();
    sequence = std::move(replayed);
  }
  // Keys and values past the new length are simply written over.
  sequence.length_ += accepted;
  sequence.unverified_ = 0;
  sequence.replay_buffer_ = nullptr;
  sequence.pages_.resize(std::min(sequence.pages_.size(), ceil_div(sequence.length_, kPageTokens)));
}

}  // namespace quoll
