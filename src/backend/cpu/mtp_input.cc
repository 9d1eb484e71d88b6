#include "backend/cpu/mtp_input.h"

#include "backend/cpu/host_buffer.h"

namespace quoll {

MtpInput::MtpInput(Cpu& cpu, const ModelShape& model)
    : cpu_(cpu),
      hidden_(model.hidden),
      width_(model.residual_width()),
      joined_(model.max_rows, 2 * model.hidden) {}

float* MtpInput::from_end(const Buffer& buffer, size_t index) const {
  return HostBuffer::data<float>(buffer) + buffer.size() / sizeof(float) - (index + 1) * width_;
}

const float* MtpInput::hidden_before(const Batch& batch, size_t row, const Activations& hidden) const {
  const Run& run = run_of(batch.runs, row);
  if (row > run.first_row) return hidden.row(row - 1);
  if (!run.hidden_before.empty()) return run.hidden_before.data();
  return run.accepted > 0 ? from_end(*run.replay_buffer, run.accepted - 1) : from_end(*run.recurrent, 0);
}

void MtpInput::join(const MtpInputWeights& weights, const Batch& batch, const Activations& embedded,
                    const Activations& hidden, const Activations& out) {
  const size_t rows = batch.tokens.size();
  for (size_t col = 0; col < width_; col += hidden_) {
    // Multiplies the normed embedding, the normed stream, or the two end to end.
    const auto project = [&](MatrixId matrix, bool with_token, bool with_stream) {
      cpu_.for_each_row(rows, [&](size_t row) {
        float* joined = joined_.row(row);
        if (with_token)
          cpu_.rms_norm(embedded.row(row), cpu_.weights[weights.embedding_norm], hidden_, joined);
        if (with_stream)
          cpu_.rms_norm(hidden_before(batch, row, hidden) + col, cpu_.weights[weights.hidden_norm] + col,
                        hidden_, joined + (with_token ? hidden_ : 0));
        joined_.quantize(cpu_.kernels, row, 0, joined_.cols());
      });
      cpu_.project(joined_, rows, {{matrix, col}}, out, with_token ? Sink::kStore : Sink::kAdd);
    };
    project(weights.projection, true, !weights.hidden_projection);
    if (weights.hidden_projection) project(*weights.hidden_projection, false, true);
  }
}

void MtpInput::keep(const Batch& batch, const Activations& hidden) const {
  for (const Run& run : batch.runs) {
    const size_t end = run.first_row + run.rows - run.unverified;
    if (run.accepted > 0) replay(*run.replay_buffer, run.accepted, *run.recurrent);
    if (end > run.first_row) std::copy_n(hidden.row(end - 1), width_, from_end(*run.recurrent, 0));
    for (size_t i = 0; i < run.unverified; ++i)
      std::copy_n(hidden.row(end + i), width_, from_end(*run.replay_buffer, i));
  }
}

void MtpInput::replay(const Buffer& replay_buffer, size_t rows, Buffer& recurrent) const {
  std::copy_n(from_end(replay_buffer, rows - 1), width_, from_end(recurrent, 0));
}

}  // namespace quoll
