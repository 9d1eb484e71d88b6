// One thread's rate of multiply-adds in each kernel, at the 35B's shapes and with everything in the cache.
// QUOLL_KERNELS names the set; the default is the best that this CPU runs.
#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <cstdlib>

#include "base/memory.h"
#include "formats/gguf_types.h"
#include "kernels/kernels.h"
#include "support/random_weights.h"

namespace quoll {
namespace {

const Kernels& kernels() {
  const char* name = std::getenv("QUOLL_KERNELS");  // NOLINT(concurrency-mt-unsafe): there is one thread
  return select_kernels(name != nullptr ? name : "");
}

void count_work(benchmark::State& state, size_t multiply_adds) {
  state.counters["multiply-adds"] = {static_cast<double>(multiply_adds),
                                     benchmark::Counter::kIsIterationInvariantRate};
}

void limit(benchmark::State& state) {
  constexpr size_t kWork = 1 << 24;
  const Kernels& set = kernels();
  for ([[maybe_unused]] auto run : state) benchmark::DoNotOptimize(set.probe_int8(kWork));
  count_work(state, kWork);
}

void multiply(benchmark::State& state, const Encoding& encoding, bool resolved) {
  const Kernels& set = kernels();
  const auto rows = static_cast<size_t>(state.range(0));
  std::mt19937 random(1);
  PackedMatrix matrix{resolved ? encoding.resolved() : encoding, 512, 2048};
  const Memory memory(matrix.bytes());
  matrix.data = memory.data();
  const test::RandomWeights stored = test::random_weights(encoding, matrix.rows * matrix.cols, 1, random);
  for (size_t tile = 0; tile < matrix.tiles(); ++tile)
    set.repack(encoding, encoding.advance(stored.bytes(), tile * kTileRows * matrix.cols), kTileRows, matrix,
               tile);

  const std::vector<float> in = test::random_floats(rows * matrix.cols, 1, random);
  std::vector<Q8Group> codes(in.size() / kGroupCols);
  set.quantize(in.data(), in.size(), codes.data());
  std::vector<PairedGroup> paired(codes.size());
  if (set.quantize_paired != nullptr) set.quantize_paired(in.data(), in.size(), paired.data());
  const size_t stride = matrix.rows + kTileRows;
  std::vector<float> out(rows * stride);
  std::vector<Operand> operands;
  for (size_t i = 0; i < rows; ++i)
    operands.push_back({&in[i * matrix.cols], &codes[i * matrix.cols / kGroupCols],
                        &paired[i * matrix.cols / kGroupCols], &out[i * stride], 1});
  for ([[maybe_unused]] auto run : state) set.multiply(matrix, 0, matrix.tiles(), operands, Sink::kStore);
  count_work(state, rows * matrix.rows * matrix.cols);
}

// The query heads of one kv head, for one token or for twelve, and one page.
void attend(benchmark::State& state, KvFormat format) {
  const Kernels& set = kernels();
  const auto count = static_cast<size_t>(state.range(0));
  const KvLayout layout{format, 256};
  std::mt19937 random(1);
  const Memory page(2 * layout.bytes());
  for (size_t position = 0; position < kKvPositions; ++position) {
    const std::vector<float> row = test::random_floats(layout.dims, 1, random);
    set.store_kv(layout, KvRole::kKeys, row.data(), page.data(), position);
    set.store_kv(layout, KvRole::kValues, row.data(), page.data() + layout.bytes(), position);
  }
  const size_t stride = layout.dims + kTileRows;
  std::vector<float> in = test::random_floats(count * stride, 0.1F, random);
  std::vector<float> out(in.size());
  std::vector<PageQuery> queries;
  for (size_t i = 0; i < count; ++i) {
    if (layout.is_quantised()) set.round_query(&in[i * stride], layout.dims);
    queries.push_back({&in[i * stride], kKvPositions, &out[i * stride]});
  }
  for ([[maybe_unused]] auto run : state)
    set.attend({layout, layout, page.data(), page.data() + layout.bytes()}, queries);
  count_work(state, 2 * count * kKvPositions * layout.dims);
}

void register_multiply(const Encoding& encoding, bool resolved) {
  const std::string name = fmt::format("multiply/{}{}", encoding.name, resolved ? "-resolved" : "");
  for (const int rows : {1, 4, 8, 32, 96})
    benchmark::RegisterBenchmark(name.c_str(), multiply, encoding, resolved)->Arg(rows);
}

BENCHMARK(limit);
BENCHMARK_CAPTURE(attend, f16, KvFormat::kF16)->Arg(8)->Arg(96);
BENCHMARK_CAPTURE(attend, q8_0, KvFormat::kQ8)->Arg(8)->Arg(96);
BENCHMARK_CAPTURE(attend, q4_0, KvFormat::kQ4)->Arg(8)->Arg(96);

}  // namespace
}  // namespace quoll

int main(int argc, char** argv) {
  using namespace quoll;
  for (uint32_t type = 0; type < 64; ++type) {
    const Encoding* encoding = find_gguf_encoding(type);
    if (encoding != nullptr) register_multiply(*encoding, false);
    if (encoding != nullptr && encoding->family == Family::kCodebook) register_multiply(*encoding, true);
  }
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
