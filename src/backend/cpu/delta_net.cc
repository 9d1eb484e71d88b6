#include "backend/cpu/delta_net.h"

#include <array>
#include <cmath>

#include "backend/cpu/host_buffer.h"

namespace quoll {
namespace {

// Tokens whose queries and keys fit in the first-level cache beside a strip of state.
constexpr size_t kWindowTokens = 16;

// A chunk or a window is stretched rather than part a run's unverified tokens.
constexpr size_t kMostWindowTokens = kWindowTokens + kMaxUnverified;
constexpr size_t kMostChunkRows = kMaxOperands + kMaxUnverified;

// With fewer units than this for each thread, each value head is a task, and convolves its unit's queries and
// keys for itself.
constexpr size_t kUnitsPerThread = 4;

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
      projected_(std::min(model.max_rows, kMostChunkRows), gate_col_ + shape_.value_width()),
      mixed_(model.max_rows, shape_.value_width()),
      queries_(cpu.pool.size() * kMostWindowTokens, shape_.key_dim),
      keys_(cpu.pool.size() * kMostWindowTokens, shape_.key_dim),
      values_(cpu.pool.size() * kMostWindowTokens, shape_.value_dim),
      spares_(cpu.pool.size(), shape_.key_dim * kTileRows),
      finished_(kUnitsPerThread * cpu.pool.size()) {}

size_t DeltaNet::recurrent_bytes(const ModelShape& model) {
  return model.delta_net_layers() * model.delta_net.key_heads * unit_floats(model.delta_net) * sizeof(float);
}

size_t DeltaNet::replay_bytes_per_row(const ModelShape& model) {
  return model.delta_net_layers() * input_floats(model.delta_net) * sizeof(float);
}

float* DeltaNet::replay_row(const Unit& unit, size_t row) const {
  return HostBuffer::data<float>(*unit.run.replay_buffer) + (row * layers_ + unit.weights.slot) * gate_col_;
}

const float* DeltaNet::input(const Unit& unit, size_t token) const {
  const Run& run = unit.run;
  return token < run.accepted ? replay_row(unit, token)
                              : projected_.row(run.first_row - chunk_first_ + token - run.accepted);
}

size_t DeltaNet::value_head(const Unit& unit, size_t member) const {
  return shape_.heads_interleaved ? member * shape_.key_heads + unit.key_head
                                  : unit.key_head * heads_per_unit(shape_) + member;
}

// Part 0 is the queries, 1 the keys, and the others are the values of each member.
DeltaNet::Channels DeltaNet::channels_of(const Unit& unit, size_t part) const {
  const size_t key_dim = shape_.key_dim, value_dim = shape_.value_dim;
  if (part < 2) return {part * shape_.key_width() + unit.key_head * key_dim, part * key_dim, key_dim};
  return {2 * shape_.key_width() + value_head(unit, part - 2) * value_dim,
          2 * key_dim + (part - 2) * value_dim, value_dim};
}

// Of the convolution's inputs, which are the history and then the tokens.
const float* DeltaNet::tap(const Unit& unit, Channels channels, size_t index) const {
  const size_t history = shape_.taps - 1;
  return index < history ? unit.state + index * unit_channels(shape_) + channels.in_history
                         : input(unit, index - history) + channels.in_row;
}

void DeltaNet::convolve(const Unit& unit, size_t part, Range tokens, const Activations& out) const {
  const Channels channels = channels_of(unit, part);
  std::array<const float*, kMaxTaps + kMostWindowTokens> inputs;
  for (size_t i = 0; i < shape_.taps - 1 + tokens.count; ++i)
    inputs[i] = tap(unit, channels, tokens.first + i);
  const float* taps = cpu_.weights[unit.weights.convolution] + channels.in_row;
  for (size_t i = 0; i < tokens.count; ++i)
    cpu_.kernels.convolve({&inputs[i], shape_.taps}, taps, shape_.channels(), channels.count,
                          out.row(unit.thread * kMostWindowTokens + i));
}

void DeltaNet::conclude(const Unit& unit, size_t head, size_t token, const float* result) const {
  const size_t dim = shape_.value_dim, row = unit.run.first_row + token - unit.run.accepted;
  float* out = mixed_.row(row) + head * dim;
  cpu_.rms_norm(result, cpu_.weights[unit.weights.output_norm], dim, out);
  const auto gate = shape_.sigmoid_gate ? cpu_.kernels.multiply_by_sigmoid : cpu_.kernels.multiply_by_silu;
  gate(out, input(unit, token) + gate_col_ + head * dim, dim, out);
  if (dim % kGroupCols == 0) mixed_.quantize(cpu_.kernels, row, head * dim, dim);
}

void DeltaNet::advance_window(const Unit& unit, Range members, Range tokens) const {
  const Kernels& kernels = cpu_.kernels;
  const size_t key_dim = shape_.key_dim;
  const size_t value_dim = shape_.value_dim;
  convolve(unit, 0, tokens, queries_);
  convolve(unit, 1, tokens, keys_);

  const auto set_length = [&](float* vector, float length) {
    kernels.scale(vector, length / std::sqrt(kernels.dot(vector, vector, key_dim) + 1e-6F), nullptr, key_dim,
                  vector);
  };
  std::array<DeltaStep, kMostWindowTokens> steps;
  for (size_t i = 0; i < tokens.count; ++i) {
    const size_t at = unit.thread * kMostWindowTokens + i;
    set_length(queries_.row(at), 1 / std::sqrt(static_cast<float>(key_dim)));
    set_length(keys_.row(at), 1);
    steps[i] = {queries_.row(at), keys_.row(at), values_.row(at), values_.row(at)};
    steps[i].key_dot_query = kernels.dot(keys_.row(at), queries_.row(at), key_dim);
  }

  for (size_t member = members.first; member < members.end(); ++member) {
    const size_t head = value_head(unit, member);
    convolve(unit, 2 + member, tokens, values_);
    const float rate = cpu_.weights[unit.weights.decay_rate][head];
    const float bias = cpu_.weights[unit.weights.decay_bias][head];
    for (size_t i = 0; i < tokens.count; ++i) {
      const float* row = input(unit, tokens.first + i);
      steps[i].decay = std::exp(rate * softplus(row[alpha_col_ + head] + bias));
      steps[i].beta = 1 / (1 + std::exp(-row[beta_col_ + head]));
    }
    kernels.delta_rule(unit.state + history_floats(shape_) + member * key_dim * value_dim, key_dim, value_dim,
                       {steps.data(), tokens.count}, std::min(tokens.count, unit.kept() - tokens.first),
                       spares_.row(unit.thread));
    for (size_t token = std::max(tokens.first, unit.run.accepted); token < tokens.end(); ++token)
      conclude(unit, head, token, steps[token - tokens.first].out);
  }
}

void DeltaNet::advance(const Unit& unit, Range members) const {
  for (Range window; window.end() < unit.tokens();) {
    const size_t first = window.end();
    window = {first, first + kWindowTokens <= unit.kept() ? kWindowTokens : unit.tokens() - first};
    advance_window(unit, members, window);
  }
}

// Overwrites what all the unit's heads have read: its history, and its part of the replay buffer.
void DeltaNet::keep_inputs(const Unit& unit) const {
  const auto keep_unverified = [&](size_t col, size_t count) {
    for (size_t i = 0; i < unit.run.unverified; ++i)
      std::copy_n(input(unit, unit.kept() + i) + col, count, replay_row(unit, i) + col);
  };
  for (size_t part = 0; part < 2 + heads_per_unit(shape_); ++part) {
    const Channels channels = channels_of(unit, part);
    for (size_t i = 0; unit.kept() > 0 && i + 1 < shape_.taps; ++i)
      std::copy_n(tap(unit, channels, unit.kept() + i), channels.count,
                  unit.state + i * unit_channels(shape_) + channels.in_history);
    keep_unverified(channels.in_row, channels.count);
  }
  for (size_t member = 0; member < heads_per_unit(shape_); ++member)
    for (const size_t col : {alpha_col_, beta_col_}) keep_unverified(col + value_head(unit, member), 1);
}

void DeltaNet::mix(const DeltaNetWeights& weights, std::span<const Run> runs) {
  const size_t units = runs.size() * shape_.key_heads;
  const size_t cuts = units < finished_.size() && units % cpu_.pool.size() != 0 ? heads_per_unit(shape_) : 1;
  cpu_.pool.run(units * cuts, [&](size_t task, size_t thread) {
    const size_t index = task / cuts, key_head = index % shape_.key_heads;
    const Run& run = runs[index / shape_.key_heads];
    float* state = HostBuffer::data<float>(*run.recurrent) +
                   (weights.slot * shape_.key_heads + key_head) * unit_floats(shape_);
    const Unit unit{weights, run, key_head, state, thread};
    advance(unit, share(heads_per_unit(shape_), cuts, task % cuts));
    if (cuts == 1 || ++finished_[index].tasks % cuts == 0) keep_inputs(unit);
  });
}

// Lists the parts of the runs from `first` to about `end`, and returns where they end.
size_t DeltaNet::list_chunk(std::span<const Run> runs, size_t first, size_t end) {
  chunk_first_ = first;
  chunk_.clear();
  for (Run run : runs) {
    const size_t run_end = run.first_row + run.rows;
    if (run_end <= first || run.first_row >= end) continue;
    if (end > run_end - run.unverified) end = std::max(end, run_end);
    if (run.first_row < first) run.accepted = 0;
    if (end < run_end) run.unverified = 0;
    run.first_row = std::max(run.first_row, first);
    run.rows = std::min(run_end, end) - run.first_row;
    chunk_.push_back(run);
  }
  return end;
}

// A chunk's projections are still in the cache when they are mixed.
void DeltaNet::add(const DeltaNetWeights& weights, const Batch& batch, const Activations& in,
                   const Activations& sum) {
  const size_t rows = batch.tokens.size();
  const Cpu::Projection matrices[] = {
      {weights.qkv}, {weights.gate, gate_col_}, {weights.alpha, alpha_col_}, {weights.beta, beta_col_}};
  for (size_t first = 0, end = 0; first < rows; first = end) {
    const size_t left = rows - first;
    end = list_chunk(batch.runs, first, first + ceil_div(left, ceil_div(left, kMaxOperands)));
    cpu_.project({in, {first, end - first}, matrices, projected_});
    mix(weights, chunk_);
  }
  if (shape_.value_dim % kGroupCols != 0)
    cpu_.quantize(mixed_, rows);  // else each head has made its own copy
  cpu_.project(mixed_, rows, {{weights.output}}, sum, Sink::kAdd);
}

void DeltaNet::replay(const DeltaNetWeights& weights, const Buffer& replay_buffer, size_t rows,
                      Buffer& recurrent) {
  // A run without unverified rows only reads its replay buffer.
  const Run run{
      .recurrent = &recurrent, .replay_buffer = const_cast<Buffer*>(&replay_buffer), .accepted = rows};
  mix(weights, {&run, 1});
}

}  // namespace quoll
