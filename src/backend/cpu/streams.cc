#include "backend/cpu/streams.h"

#include <array>
#include <cmath>

namespace quoll {
namespace {

// Of each stream's gates, which are used while they are in the cache.
constexpr size_t kGateTiles = 16;

}  // namespace

Streams::Streams(Cpu& cpu, const ModelShape& model)
    : cpu_(cpu),
      shape_(model.streams),
      hidden_(model.hidden),
      normed_(std::min(model.max_rows, kMaxOperands), model.residual_width()),
      low_(kMaxOperands, shape_.rank + round_up(shape_.count, kTileRows)),
      active_(kMaxOperands, shape_.rank),
      gates_(cpu.pool.size() * kMaxOperands, kGateTiles * kTileRows),
      shares_(model.max_rows, shape_.count) {}

void Streams::normalise(VectorId weight, Range rows, const Activations& streams) {
  cpu_.for_each_row(rows.count, [&](size_t i) {
    for (size_t col = 0; col < normed_.cols(); col += hidden_)
      cpu_.rms_norm(streams.row(rows.first + i) + col, cpu_.weights[weight] + col, hidden_,
                    normed_.row(i) + col);
    normed_.quantize(cpu_.kernels, i, 0, normed_.cols());
  });
}

void Streams::activate(Range rows, bool has_shares) {
  cpu_.for_each_row(rows.count, [&](size_t i) {
    cpu_.kernels.multiply_by_sigmoid(low_.row(i), low_.row(i), shape_.rank, active_.row(i));
    active_.quantize(cpu_.kernels, i, 0, shape_.rank);
    for (size_t stream = 0; has_shares && stream < shape_.count; ++stream)
      shares_.row(rows.first + i)[stream] = 2 / (1 + std::exp(-low_.row(i)[shape_.rank + stream]));
  });
}

// A task owns its columns of `out` for all streams, which fixes the order of the additions.
void Streams::mix(MatrixId up, Range rows, const Activations& out) {
  const size_t tiles = hidden_ / kTileRows,
               step = std::min(kGateTiles, cpu_.tiles_per_task(tiles, rows.count));
  cpu_.pool.run(ceil_div(tiles, step), [&](size_t task, size_t thread) {
    const size_t first = task * step, count = std::min(step, tiles - first);
    const size_t col = first * kTileRows, cols = count * kTileRows;
    std::array<Operand, kMaxOperands> operands;
    for (size_t i = 0; i < rows.count; ++i)
      operands[i] = active_.operand(i, gates_.row(thread * kMaxOperands + i));
    for (size_t stream = 0; stream < shape_.count; ++stream) {
      cpu_.kernels.multiply(cpu_.weights[up], stream * tiles + first, count, {operands.data(), rows.count},
                            Sink::kStore);
      for (size_t i = 0; i < rows.count; ++i) {
        float *gate = operands[i].out, *sum = out.row(rows.first + i) + col;
        cpu_.kernels.multiply_by_sigmoid(normed_.row(i) + stream * hidden_ + col, gate, cols,
                                         stream == 0 ? sum : gate);
        if (stream > 0) cpu_.kernels.blend(sum, 1, gate, 1, cols);
      }
    }
    for (size_t i = 0; i < rows.count; ++i) out.quantize(cpu_.kernels, rows.first + i, col, cols);
  });
}

void Streams::read(const InputWeights& weights, size_t rows, const Activations& streams,
                   const Activations& out) {
  const StreamGates& gates = *weights.gates;
  const Cpu::Projection matrices[] = {{gates.down}, {gates.inject.value_or(MatrixId()), shape_.rank}};
  const size_t chunks = ceil_div(rows, kMaxOperands);
  for (size_t index = 0; index < chunks; ++index) {
    const Range chunk = share(rows, chunks, index);
    normalise(weights.norm, chunk, streams);
    cpu_.project({normed_, {0, chunk.count}, std::span(matrices).first(gates.inject ? 2 : 1), low_});
    activate(chunk, gates.inject.has_value());
    mix(gates.up, chunk, out);
  }
}

void Streams::add(size_t rows, const Activations& update, const Activations& streams) {
  cpu_.for_each_row(rows, [&](size_t row) {
    for (size_t stream = 0; stream < shape_.count; ++stream)
      cpu_.kernels.blend(streams.row(row) + stream * hidden_, 1, update.row(row), shares_.row(row)[stream],
                         hidden_);
  });
}

}  // namespace quoll
