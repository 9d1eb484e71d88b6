#include "backend/cpu/delta_net.h"

#include <array>
#include <cmath>

#include "backend/cpu/host_buffer.h"

namespace quoll {
namespace {

// Tokens whose queries and keys fit in the first-level cache beside a strip of state.
constexpr size_t kChunkRows = 16;

size_t heads_per_unit(const DeltaNetShape& shape) { return shape.value_heads / shape.key_heads; }
size_t unit_channels(const DeltaNetShape& shape) { return shape.channels() / shape.key_heads; }
size_t history_floats(const DeltaNetShape& shape) { return (shape.taps - 1) * unit_channels(shape); }
size_t unit_floats(const DeltaNetShape& shape) {
  return history_floats(shape) + heads_per_unit(shape) * shape.key_dim * shape.value_dim;
}
size_t input_floats(const DeltaNetShape& shape) {
  return shape.channels() + 2 * round_up(shape.value_heads, kTileRows);
}

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

}  // namespace

DeltaNet::DeltaNet(Cpu& cpu, const ModelShape& model)
    : cpu_(cpu),
      shape_(model.delta_net),
      layers_(model.delta_net_layers()),
      alpha_col_(shape_.channels()),
      beta_col_(alpha_col_ + round_up(shape_.value_heads, kTileRows)),
      gate_col_(input_floats(shape_)),
      projected_(model.max_rows, gate_col_ + shape_.value_width()),
      mixed_(model.max_rows, shape_.value_width()),
      queries_(cpu.pool.size() * kChunkRows, shape_.key_dim),
      keys_(cpu.pool.size() * kChunkRows, shape_.key_dim),
      values_(cpu.pool.size() * kChunkRows, shape_.value_dim),
      drafts_(cpu.pool.size(), unit_floats(shape_)) {}

size_t DeltaNet::recurrent_bytes(const ModelShape& model) {
  return model.delta_net_layers() * model.delta_net.key_heads * unit_floats(model.delta_net) * sizeof(float);
}

size_t DeltaNet::replay_bytes_per_row(const ModelShape& model) {
  return model.delta_net_layers() * input_floats(model.delta_net) * sizeof(float);
}

float* DeltaNet::state_of(Buffer& recurrent, size_t slot, size_t key_head) const {
  return HostBuffer::data<float>(recurrent) + (slot * shape_.key_heads + key_head) * unit_floats(shape_);
}

float* DeltaNet::replay_row(const Buffer& replay_buffer, size_t slot, size_t row) const {
  return HostBuffer::data<float>(replay_buffer) + (row * layers_ + slot) * gate_col_;
}

// Convolves one head's channels for a chunk, and moves their history on.
void DeltaNet::convolve(const Pass& pass, Channels channels, const Activations& out) const {
  const size_t kept = shape_.taps - 1;
  std::array<float*, kMaxTaps + kChunkRows> inputs{};
  for (size_t i = 0; i < kept; ++i) inputs[i] = pass.state + i * unit_channels(shape_) + channels.in_history;
  for (size_t i = 0; i < pass.rows.count; ++i)
    inputs[kept + i] = projected_.row(pass.rows.first + i) + channels.in_row;
  const float* taps = cpu_.weights[pass.weights.convolution] + channels.in_row;
  for (size_t i = 0; i < pass.rows.count; ++i)
    cpu_.kernels.convolve({&inputs[i], shape_.taps}, taps, shape_.channels(), channels.count,
                          out.row(pass.thread * kChunkRows + i));
  for (size_t i = 0; i < kept; ++i) std::copy_n(inputs[pass.rows.count + i], channels.count, inputs[i]);
}

void DeltaNet::advance_chunk(const Pass& pass) const {
  const Kernels& kernels = cpu_.kernels;
  const size_t key_dim = shape_.key_dim;
  const size_t value_dim = shape_.value_dim;
  convolve(pass, {pass.key_head * key_dim, 0, key_dim}, queries_);
  convolve(pass, {shape_.key_width() + pass.key_head * key_dim, key_dim, key_dim}, keys_);

  const auto set_length = [&](float* vector, float length) {
    kernels.scale(vector, length / std::sqrt(kernels.dot(vector, vector, key_dim) + 1e-6F), nullptr, key_dim,
                  vector);
  };
  std::array<DeltaStep, kChunkRows> steps{};
  for (size_t i = 0; i < pass.rows.count; ++i) {
    const size_t at = pass.thread * kChunkRows + i;
    set_length(queries_.row(at), 1 / std::sqrt(static_cast<float>(key_dim)));
    set_length(keys_.row(at), 1);
    steps[i] = {queries_.row(at), keys_.row(at), values_.row(at)};
    steps[i].key_dot_query = kernels.dot(keys_.row(at), queries_.row(at), key_dim);
  }

  for (size_t member = 0; member < heads_per_unit(shape_); ++member) {
    const size_t head = shape_.heads_interleaved ? member * shape_.key_heads + pass.key_head
                                                 : pass.key_head * heads_per_unit(shape_) + member;
    convolve(pass, {2 * shape_.key_width() + head * value_dim, 2 * key_dim + member * value_dim, value_dim},
             values_);
    const float rate = cpu_.weights[pass.weights.decay_rate][head];
    const float bias = cpu_.weights[pass.weights.decay_bias][head];
    for (size_t i = 0; i < pass.rows.count; ++i) {
      const float* row = projected_.row(pass.rows.first + i);
      steps[i].out = mixed_.row(pass.rows.first + i) + head * value_dim;
      steps[i].decay = std::exp(rate * softplus(row[alpha_col_ + head] + bias));
      steps[i].beta = 1 / (1 + std::exp(-row[beta_col_ + head]));
    }
    kernels.delta_rule(pass.state + history_floats(shape_) + member * key_dim * value_dim, key_dim, value_dim,
                       {steps.data(), pass.rows.count});
    for (size_t i = 0; i < pass.rows.count; ++i) {
      const float* gate = projected_.row(pass.rows.first + i) + gate_col_ + head * value_dim;
      cpu_.rms_norm(steps[i].out, cpu_.weights[pass.weights.output_norm], value_dim, steps[i].out);
      kernels.multiply_by_silu(steps[i].out, gate, value_dim, steps[i].out);
    }
  }
}

void DeltaNet::advance(Pass pass) const {
  const size_t end = pass.rows.first + pass.rows.count;
  for (; pass.rows.first < end; pass.rows.first += kChunkRows) {
    pass.rows.count = std::min(kChunkRows, end - pass.rows.first);
    advance_chunk(pass);
  }
}

void DeltaNet::add(const DeltaNetWeights& weights, const Batch& batch, const Activations& in,
                   const Activations& sum) {
  const size_t rows = batch.tokens.size();
  cpu_.project(
      in, rows,
      {{weights.qkv}, {weights.gate, gate_col_}, {weights.alpha, alpha_col_}, {weights.beta, beta_col_}},
      projected_);
  cpu_.pool.run(batch.runs.size() * shape_.key_heads, [&](size_t task, size_t thread) {
    const Run& run = batch.runs[task / shape_.key_heads];
    const size_t key_head = task % shape_.key_heads;
    const size_t settled = run.rows - run.unverified;
    float* state = state_of(*run.recurrent, weights.slot, key_head);
    advance({weights, key_head, state, thread, {run.first_row, settled}});
    if (run.unverified == 0) return;
    std::copy_n(state, unit_floats(shape_), drafts_.row(thread));
    advance({weights, key_head, drafts_.row(thread), thread, {run.first_row + settled, run.unverified}});
    for (size_t i = key_head; i < run.unverified; i += shape_.key_heads)
      std::copy_n(projected_.row(run.first_row + settled + i), gate_col_,
                  replay_row(*run.replay_buffer, weights.slot, i));
  });
  cpu_.quantize(mixed_, rows);
  cpu_.project(mixed_, rows, {{weights.output}}, sum, Sink::kAdd);
}

void DeltaNet::replay(const DeltaNetWeights& weights, const Buffer& replay_buffer, size_t rows,
                      Buffer& recurrent) {
  for (size_t i = 0; i < rows; ++i)
    std::copy_n(replay_row(replay_buffer, weights.slot, i), gate_col_, projected_.row(i));
  cpu_.pool.run(shape_.key_heads, [&](size_t key_head, size_t thread) {
    advance({weights, key_head, state_of(recurrent, weights.slot, key_head), thread, {0, rows}});
  });
}

}  // namespace quoll
