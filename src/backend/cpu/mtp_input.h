#pragma once

#include "backend/backend.h"
#include "backend/cpu/cpu.h"

namespace quoll {

// The input of the MTP head's layer, which joins a token to the hidden state of the token before.
//
// A sequence's last hidden state is at the very end of its recurrent buffer. Those of unverified tokens are
// at the end of its replay buffer, the first one last.
class MtpInput {
 public:
  MtpInput(Cpu& cpu, const ModelShape& model);

  // What it adds to a recurrent buffer, and to each row of a replay buffer.
  static size_t state_bytes(const ModelShape& model) { return model.residual_width() * sizeof(float); }

  void join(const MtpInputWeights& weights, const Batch& batch, const Activations& embedded,
            const Activations& hidden, const Activations& out);
  void keep(const Batch& batch, const Activations& hidden) const;
  void replay(const Buffer& replay_buffer, size_t rows, Buffer& recurrent) const;

 private:
  float* from_end(const Buffer& buffer, size_t index) const;
  const float* hidden_before(const Batch& batch, size_t row, const Activations& hidden) const;

  Cpu& cpu_;
  size_t hidden_, width_;  // of one stream, and of all
  Activations joined_;
};

}  // namespace quoll
