// Wherever a model's parts lie, it gives the results of the CPU with everything in memory.
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "backend/gpu/gpu_backend.h"
#include "backend/layer_split.h"
#include "model/model.h"
#include "support/tiny_model.h"

namespace quoll {
namespace {

using test::TinyKind;
using Results = std::vector<std::vector<float>>;

constexpr size_t kRows = 300;

// Prompts, neighbours, copies, drafts, the MTP head, and a sequence that returns from its saved bytes.
class Scenario {
 public:
  Scenario(TinyKind kind, LayerSplit backend, KvTypes kv_type = {})
      : model_(test::tiny_model(kind, kind != TinyKind::kPlain), std::move(backend),
               {.kv_type = kv_type, .max_rows = kRows, .max_output_rows = 16}) {}

  Results run(size_t rounds = 12) {
    Sequence first, second;
    pass({{&first, rows(first, 245)}});
    pass({{&second, rows(second, 7)}, {&first, rows(first, 2)}});
    Sequence copy = first;
    for (size_t round = 0; round < rounds; ++round) {
      const size_t drafts = 1 + round % 3;
      pass({{&first, rows(first, round % 2 + drafts), drafts}, {&second, rows(second, 2), 1}});
      model_.commit(first, random_() % (drafts + 1));
      model_.commit(second, round % 2);
      if (model_.has_mtp()) mtp_forward(first, second);
      if (round % 3 == 1) pass({{&copy, rows(copy, 5)}});
      if (round % 6 == 5) {  // two that share their pages
        Sequence twin = first;
        pass({{&first, rows(first, 1)}, {&twin, rows(twin, 3)}});
      }
      if (round % 4 == 2) first = restored(first);
    }
    return results_;
  }

  ExpertTraffic traffic() const { return model_.backend().traffic(); }

 private:
  std::vector<Row> rows(const Sequence& sequence, size_t count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % test::kTinyVocabulary);
    std::vector<Row> all = text_rows(tokens, sequence.length());
    for (size_t i = count - std::min<size_t>(count, 5); i < count; ++i) all[i].wants_logits = true;
    all.back().wants_hidden = true;
    all.back().position[1] += 3;
    return all;
  }

  void note(const Outputs& outputs) {
    for (const Logits& row : outputs.logits) results_.emplace_back(row.begin(), row.end());
    for (const auto row : outputs.hidden) results_.emplace_back(row.begin(), row.end());
  }

  void pass(std::initializer_list<Segment> batch) { note(model_.forward(batch)); }

  void mtp_forward(Sequence& first, Sequence& second) {
    note(model_.mtp_forward(
        std::array{MtpRow{&second, rows(second, 1)[0]}, MtpRow{&first, rows(first, 1)[0]}}));
    const std::vector<float> hidden = results_.back();
    note(model_.mtp_forward(std::array{MtpRow{&first, rows(first, 2)[1], 1, hidden}}));
  }

  std::shared_ptr<Buffer> through_bytes(BufferKind holds, const std::shared_ptr<Buffer>& buffer) {
    if (buffer == nullptr) return nullptr;
    std::vector<uint8_t> bytes(buffer->size());
    buffer->read(0, bytes);
    auto copy = model_.buffers().take(holds, bytes.size(), BufferPool::Contents::kAny);
    const size_t cut = bytes.size() / 3;
    copy->write(cut, std::span(bytes).subspan(cut));
    copy->write(0, std::span(bytes).first(cut));
    return copy;
  }

  Sequence restored(Sequence sequence) {
    model_.replay(sequence);
    std::vector<std::shared_ptr<Buffer>> pages;
    for (const auto& page : sequence.pages()) pages.push_back(through_bytes(BufferKind::kPage, page));
    return {sequence.length(), std::move(pages), through_bytes(BufferKind::kState, sequence.recurrent())};
  }

  Model model_;
  std::mt19937 random_{1};
  Results results_;
};

std::unique_ptr<Backend> cpu(std::optional<double> expert_share = {}, size_t threads = 2) {
  return make_cpu_backend({.threads = threads, .expert_share = expert_share});
}

TEST(ExpertsFromDisk, GiveTheSameBitsWithAnyCacheAndALargerOneReadsLess) {
  const Results expected = Scenario(TinyKind::kMoe, cpu()).run();
  uint64_t misses = UINT64_MAX;
  for (const double share : {0.0, 0.6, 1.0}) {
    Scenario scenario(TinyKind::kMoe, cpu(share, share == 0 ? 3 : 1));
    EXPECT_TRUE(scenario.run() == expected) << share;
    EXPECT_LT(scenario.traffic().disk.misses, std::exchange(misses, scenario.traffic().disk.misses));
  }
  EXPECT_LE(misses, 5 * 6);  // each expert once
}

TEST(LayersOnTwoBackEnds, GiveTheSameBits) {
  for (const TinyKind kind : {TinyKind::kMoe, TinyKind::kPlain, TinyKind::kQwen4}) {
    const Results expected = Scenario(kind, cpu()).run();
    for (size_t layers = 1; layers < (kind == TinyKind::kPlain ? 2 : 4); layers += 2)
      EXPECT_TRUE(Scenario(kind, LayerSplit(cpu({}, 1), layers, cpu(0, 1))).run() == expected)
          << kind << layers;
  }
}

struct Placement {
  const char* name;
  TinyKind kind;
  size_t cpu_layers = 0, host_expert_layers = 0, expert_slots = 0;
  KvTypes kv_type;
  std::optional<double> expert_share;
  std::optional<DeviceKind> treated_as;  // decides whether the context is stored once or mirrored
};

std::ostream& operator<<(std::ostream& out, const Placement& placement) { return out << placement.name; }

// On ggml's CPU code, or on the device that $QUOLL_TEST_DEVICE names.
class WithGgml : public testing::Test {
 protected:
  void SetUp() override {
    const std::vector<Device> devices = list_devices();
    const char* name = std::getenv("QUOLL_TEST_DEVICE");
    if (devices.empty() && name == nullptr) GTEST_SKIP() << "this build has no ggml";
    const auto found = std::ranges::find(devices, name != nullptr ? name : "ggml-cpu", &Device::name);
    ASSERT_NE(found, devices.end());
    device = *found;
  }

  Device device;
};

class OnGgml : public WithGgml, public testing::WithParamInterface<Placement> {
 protected:
  LayerSplit backend() {
    const Placement& at = GetParam();
    if (device.kind == DeviceKind::kEmulated) device.kind = at.treated_as.value_or(device.kind);
    auto gpu = make_gpu_backend(device, {4, 2, at.host_expert_layers, at.expert_slots},
                                {.threads = 1, .expert_share = at.expert_share});
    return {std::move(gpu), at.cpu_layers, at.cpu_layers > 0 ? cpu({}, 1) : nullptr};
  }
};

double distance(const std::vector<float>& expected, const std::vector<float>& got) {
  double squares = 0, whole = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    squares += std::pow(got[i] - expected[i], 2);
    whole += std::pow(expected[i], 2);
  }
  return std::isfinite(squares) ? std::sqrt(squares / whole) : INFINITY;
}

TEST_P(OnGgml, ResultsDifferByRoundingAlone) {
  const Placement& at = GetParam();
  const size_t rounds = device.name == "ggml-cpu" ? 12 : 3;
  const Results expected = Scenario(at.kind, cpu(), at.kv_type).run(rounds);
  Scenario scenario(at.kind, backend(), at.kv_type);
  const Results got = scenario.run(rounds);
  ASSERT_EQ(got.size(), expected.size());
  std::vector<double> distances(got.size());
  std::ranges::transform(expected, got, distances.begin(), distance);
  std::ranges::sort(distances);
  const double usual = at.kv_type.values == KvType::kQ4 ? 0.08
                       : at.kind == TinyKind::kExactMoe ? 0.005
                                                        : 0.02;
  EXPECT_LT(distances[distances.size() / 2], usual);
  // Rounding sends a few rows to other experts.
  EXPECT_LT(at.kind == TinyKind::kExactMoe ? distances[distances.size() * 9 / 10] : distances.back(),
            3 * usual);

  const auto [disk, gpu] = scenario.traffic();
  EXPECT_EQ(gpu.hits > 0 && gpu.bytes > 0, at.expert_slots > 0);
  EXPECT_EQ(gpu.misses > 0, at.host_expert_layers > 0);
  EXPECT_EQ(disk.misses > 0, at.expert_share.has_value());
}

// More uses of cached experts than one product takes, and as many unverified tokens as prompts may end in.
TEST_F(WithGgml, TheLargestBatchFitsEveryLimitOfTheKernels) {
  const size_t count = gpu_max_rows(4096);
  const Checkpoint checkpoint = test::tiny_checkpoint(TinyKind::kExactMoe);
  const auto last_logits = [&](std::unique_ptr<Backend> on) {
    Model model(checkpoint, std::move(on), {.max_rows = count, .max_output_rows = 2});
    std::vector<Token> tokens(count / 2);
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<Token>(i * i % 97);
    std::vector<Row> rows = text_rows(tokens, 0);
    rows.back().wants_logits = true;
    Sequence first, second;
    const Segment batch[] = {{&first, rows, kReplayRows}, {&second, rows, kReplayRows}};
    const Logits logits = model.forward(batch).logits.back();
    return std::vector<float>(logits.begin(), logits.end());
  };
  EXPECT_LT(
      distance(last_logits(cpu()), last_logits(make_gpu_backend(device, {16, 2, 4, 6}, {.threads = 2}))),
      0.02);
}

using enum TinyKind;
const Placement kPlacements[] = {
    {"whole", kExactMoe},
    {"split", kExactMoe, 0, 5, 2},
    {"card", kExactMoe, 0, 0, 0, {}, {}, DeviceKind::kDiscrete},
    {"small_card", kExactMoe, 1, 4, 2, {}, {}, DeviceKind::kDiscrete},
    {"dense", kDense},
    {"plain", kPlain},
    {"quantised", kPlain, 0, 0, 0, {KvType::kQ8, KvType::kQ4}},
    {"uncached", kExactMoe, 0, 2, 0},
    {"disk", kExactMoe, 1, 4, 1, {}, 0.0},
    {"layers", kDense, 3},
};

INSTANTIATE_TEST_SUITE_P(In, OnGgml, testing::ValuesIn(kPlacements), testing::PrintToStringParamName());

}  // namespace
}  // namespace quoll
