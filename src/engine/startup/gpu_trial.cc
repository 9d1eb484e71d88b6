#include "engine/startup/gpu_trial.h"

#include <algorithm>
#include <random>

namespace quoll {
namespace {

// Devices have other kernels for many rows, for some and for a few. The last chunk starts a second page.
constexpr size_t kPromptChunks[] = {229, 25, Trial::kOutputRows};
constexpr size_t kPromptTokens = 229 + 25 + Trial::kOutputRows;
constexpr size_t kSteps = 5;
constexpr size_t kDrafts = 3;

// Below the special and unused tokens of the family's vocabulary.
constexpr size_t kOrdinaryTokens = 48000;

}  // namespace

size_t Trial::context_for(size_t max_rows) { return std::max(max_rows, kSequences * 2 * kPageTokens); }

Trial::Trial(Model& model, bool probes, Observer observer)
    : model_(model), observer_(std::move(observer)), tokens_(context_for(model.options().max_rows)) {
  std::mt19937 random(1);
  for (Token& token : tokens_)
    token = static_cast<Token>(random() % std::min(model.config().vocabulary, kOrdinaryTokens));
  if (probes)
    model.set_probe([this](PassStage stage, std::span<float> rows) {
      observer_({layer_, stage}, rows);
      if (stage == PassStage::kFeedForward) ++layer_;
    });
}

Trial::~Trial() { model_.set_probe({}); }

std::vector<Row> Trial::next_rows(const Sequence& sequence, size_t count, size_t with_logits) const {
  std::vector<Row> rows = text_rows(std::span(tokens_).subspan(sequence.length(), count), sequence.length());
  for (Row& row : std::span(rows).last(with_logits)) row.wants_logits = true;
  return rows;
}

void Trial::show(const Outputs& outputs) {
  for (const Logits& logits : outputs.logits) {
    std::vector<float> row(logits.begin(), logits.end());
    observer_({}, row);
  }
}

void Trial::pass(std::initializer_list<Segment> batch) {
  layer_ = 0;
  show(model_.forward(batch));
}

// The last rows of the prompt give logits.
void Trial::prefill(Sequence& sequence, size_t end, size_t max_rows) {
  while (sequence.length() < end) {
    std::vector<Row> rows = next_rows(sequence, std::min(max_rows, end - sequence.length()), 0);
    for (size_t i = 0; i < rows.size(); ++i) {
      const size_t index = sequence.length() + i;
      rows[i].wants_logits = index < kPromptTokens && index + kOutputRows >= kPromptTokens;
    }
    pass({{&sequence, rows}});
  }
}

// As the prompt cache does through the disk.
void Trial::restore() {
  const auto through_bytes = [&](BufferKind holds, const std::shared_ptr<Buffer>& buffer) {
    if (buffer == nullptr) return buffer;
    std::vector<uint8_t> bytes(buffer->size());
    buffer->read(0, bytes);
    std::shared_ptr<Buffer> copy = model_.buffers().take(holds, bytes.size(), BufferPool::Contents::kAny);
    copy->write(0, bytes);
    return copy;
  };
  std::vector<std::shared_ptr<Buffer>> pages;
  for (const auto& page : sequence_.pages()) pages.push_back(through_bytes(BufferKind::kPage, page));
  sequence_ = {sequence_.length(), std::move(pages),
               through_bytes(BufferKind::kState, sequence_.recurrent())};
}

void Trial::mtp_forward() {
  std::vector<Row> rows = next_rows(sequence_, 2, 2);
  std::vector<float> hidden;
  for (size_t ahead = 0; ahead < rows.size(); ++ahead) {
    rows[ahead].wants_hidden = true;
    layer_ = model_.config().recurrent.size();
    const Outputs& outputs = model_.mtp_forward(std::array{MtpRow{&sequence_, rows[ahead], ahead, hidden}});
    hidden.assign(outputs.hidden.front().begin(), outputs.hidden.front().end());
    show(outputs);
  }
}

// Each pass also shows what the commit before it has left.
void Trial::draft() {
  for (const size_t accepted : {3, 0, 2, 1}) {
    if (model_.has_mtp()) mtp_forward();
    pass({{&sequence_, next_rows(sequence_, 1 + kDrafts, 1 + kDrafts), kDrafts}});
    model_.commit(sequence_, accepted);
  }
  pass({{&saved_, next_rows(saved_, 1 + kDrafts, 1 + kDrafts), kDrafts},
        {&sequence_, next_rows(sequence_, kSteps + kDrafts, 1), kDrafts}});
}

void Trial::run(Phase phase) {
  const size_t max_rows = model_.options().max_rows;
  switch (phase) {
    case Phase::kPrompt:
      for (const size_t chunk : kPromptChunks) prefill(sequence_, sequence_.length() + chunk, max_rows);
      saved_ = sequence_;
      return;
    case Phase::kRestored: restore(); [[fallthrough]];
    case Phase::kDecode:
      for (size_t i = 0; i < kSteps; ++i) pass({{&sequence_, next_rows(sequence_, 1, 1)}});
      return;
    case Phase::kTogether:
      for (const size_t rows : {1, 3, 1})
        pass({{&saved_, next_rows(saved_, 1, 1)}, {&sequence_, next_rows(sequence_, rows, rows)}});
      return;
    case Phase::kFullBatch: {
      Sequence other;
      return prefill(other, std::max(max_rows, kPromptTokens), max_rows);
    }
    case Phase::kDrafts: return draft();
  }
}

}  // namespace quoll
