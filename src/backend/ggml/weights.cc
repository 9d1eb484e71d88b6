#include "backend/ggml/weights.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "backend/gpu/conversion.h"
#include "base/error.h"
#include "base/units.h"

namespace quoll::ggml {
namespace {

constexpr size_t kPieceBytes = size_t{1} << 20;

ggml_type type_of(const StoredMatrix& matrix) { return static_cast<ggml_type>(gpu_type(matrix.encoding)); }

void report_losses(std::span<const StoredMatrix> converted) {
  std::map<std::pair<int, ggml_type>, double> losses;
  for (const StoredMatrix& matrix : converted) {
    double& worst = losses[{matrix.encoding.scheme.bits, type_of(matrix)}];
    worst = std::max(worst, conversion_loss(matrix));
  }
  for (const auto& [kind, loss] : losses)
    spdlog::info("MLX weights of {} bits are held as {}, {}.", kind.first, ggml_type_name(kind.second),
                 loss < 1e-6 ? "without loss" : fmt::format("which moves them by up to {:.2g}%", 100 * loss));
}

}  // namespace

Tensor Weights::add_tensor(const StoredMatrix& matrix, size_t count) {
  if (matrix.encoding.scale_bytes > 0) converted_.push_back(matrix);
  return tensors_.add(type_of(matrix), {matrix.cols, matrix.rows, count});
}

void Weights::queue(const StoredMatrix& matrix, Tensor tensor, size_t offset) {
  const size_t step = ceil_div(kPieceBytes, tensor->nb[1]);
  for (size_t row = 0; row < matrix.rows; row += step)
    pieces_.push_back(
        {matrix.slice(row, std::min(step, matrix.rows - row)), tensor, offset + row * tensor->nb[1]});
}

std::vector<uint64_t> Weights::add(const WeightMap& map) {
  std::vector<uint64_t> bytes;
  for (const WeightMap::Matrix& matrix : map.matrices) {
    const bool stays_in_file = matrix.layer == WeightMap::kAbsent || matrix.stays_on_host ||
                               map.is_lookup_table(static_cast<MatrixId>(bytes.size()));
    bytes.push_back(stays_in_file ? 0 : gpu_bytes(matrix));
    if (stays_in_file || matrix.routed)
      matrices_.push_back({matrix});
    else
      add(matrix);
  }
  for (const WeightMap::Vector& vector : map.vectors) add(vector.read_plain(), {vector.cols, vector.rows});
  return bytes;
}

MatrixId Weights::add(const StoredMatrix& matrix) {
  matrices_.push_back({matrix, add_tensor(matrix, 1)});
  queue(matrix, matrices_.back().tensor, 0);
  return static_cast<MatrixId>(matrices_.size() - 1);
}

VectorId Weights::add(std::vector<float> values, Shape shape) {
  Tensor tensor = values.empty() ? nullptr : tensors_.floats(shape);
  vectors_.push_back({std::move(values), tensor});
  return static_cast<VectorId>(vectors_.size() - 1);
}

Stack Weights::add_stack(std::span<const MlpWeights> experts, size_t count) {
  const auto stack_of = [&](MatrixId MlpWeights::*part) {
    Tensor tensor = add_tensor(source(experts.front().*part), count);
    if (std::ranges::any_of(
            experts, [&](const MlpWeights& one) { return type_of(source(one.*part)) != tensor->type; }))
      throw Error(Code::kUnsupported, "A GPU needs all experts of a layer in one type. Use another quant.");
    for (size_t i = 0; i < count; ++i) queue(source(experts[i].*part), tensor, i * tensor->nb[2]);
    return tensor;
  };
  return {stack_of(&MlpWeights::gate), stack_of(&MlpWeights::up), stack_of(&MlpWeights::down)};
}

void Weights::load(ggml_backend_t backend, ThreadPool& pool) {
  tensors_.allocate(backend, GGML_BACKEND_BUFFER_USAGE_WEIGHTS, "the weights");
  for (Vector& vector : vectors_)
    upload(vector.tensor, std::span<const float>(std::exchange(vector.values, {})));
  std::mutex device;
  std::vector<std::vector<uint8_t>> buffers(pool.size());
  pool.run(pieces_.size(), [&](size_t index, size_t thread) {
    const Matrix& piece = pieces_[index];
    const std::span<const uint8_t> bytes = read_for_gpu(piece.source, buffers[thread]);
    const std::lock_guard lock(device);
    upload(piece.tensor, bytes, piece.offset);
  });
  pieces_ = std::vector<Matrix>();
  report_losses(std::exchange(converted_, {}));
}

uint64_t Weights::replace(const Stack& stack, size_t place, const MlpWeights& expert) {
  uint64_t bytes = 0;
  for (const auto& [tensor, id] :
       {std::pair(stack.gate, expert.gate), {stack.up, expert.up}, {stack.down, expert.down}}) {
    upload(tensor, read_for_gpu(source(id), buffer_), place * tensor->nb[2]);
    source(id).require_unchanged();
    bytes += gpu_bytes(source(id));
  }
  return bytes;
}

}  // namespace quoll::ggml
