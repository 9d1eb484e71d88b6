#include "cli/devices.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/units.h"
#include "cli/terminal.h"
#include "engine/loading.h"
#include "text/tokenizer.h"

namespace quoll {
namespace {

constexpr std::string_view kText =
    R"(A quoll is a spotted marsupial of Australia and New Guinea. It sleeps by day in a
hollow log and hunts at night, for insects, lizards and birds. This function counts the sightings of each year:

def sightings_by_year(records):
    counts = {}
    for record in records:
        counts[record["year"]] = counts.get(record["year"], 0) + 1
    return sorted(counts.items())

)";

constexpr size_t kPromptTokens = 320;  // into a second page
constexpr size_t kSteps = 8;           // of each kind, and as many rows at the prompt's end
constexpr size_t kDrafts = 3;
constexpr size_t kTokens = kPromptTokens + kSteps * (3 + kDrafts);

// Of the logits' spread. Rounding gives a few per cent, and more where it sends a token to another expert.
constexpr double kMostDistance = 0.25;

constexpr std::array<std::string_view, 4> kPhases = {"prompt", "decode", "drafts", "two at once"};

using Rows = std::vector<std::vector<float>>;
using Results = std::array<Rows, kPhases.size()>;

class Trial {
 public:
  explicit Trial(const Setup& setup) : model_(load_model(setup)) {
    const std::vector<Token> once = Tokenizer(setup.checkpoint).encode(kText, AddedTokens::kAsText);
    while (tokens_.size() < kTokens) tokens_.insert(tokens_.end(), once.begin(), once.end());
    spdlog::info("Computing on {}.", model_->backend().description());
  }

  Results run() {
    Results results;
    Sequence sequence;
    while (sequence.length() < kPromptTokens - kSteps) {
      const size_t count = std::min(model_->options().max_rows, kPromptTokens - kSteps - sequence.length());
      const std::vector<Row> rows =
          text_rows(std::span(tokens_).subspan(sequence.length(), count), sequence.length());
      pass({{&sequence, rows}}, results[0]);
    }
    pass({{&sequence, next_rows(sequence, kSteps)}}, results[0]);
    Sequence saved = sequence;
    for (size_t i = 0; i < kSteps; ++i) pass({{&sequence, next_rows(sequence, 1)}}, results[1]);
    for (size_t i = 0; i < kSteps; ++i) {
      pass({{&sequence, next_rows(sequence, 1 + kDrafts), kDrafts}}, results[2]);
      model_->commit(sequence, i % (1 + kDrafts));
    }
    for (size_t i = 0; i < kSteps; ++i)
      pass({{&saved, next_rows(saved, 1)}, {&sequence, next_rows(sequence, 1)}}, results[3]);
    return results;
  }

 private:
  std::vector<Row> next_rows(const Sequence& sequence, size_t count) const {
    std::vector<Row> rows =
        text_rows(std::span(tokens_).subspan(sequence.length(), count), sequence.length());
    for (Row& row : rows) row.wants_logits = true;
    return rows;
  }

  void pass(std::initializer_list<Segment> batch, Rows& results) {
    for (const Logits& logits : model_->forward(batch).logits)
      results.emplace_back(logits.begin(), logits.end());
  }

  std::unique_ptr<Model> model_;
  std::vector<Token> tokens_;
};

// The root of the squared differences over the variance. A shift of a whole row means nothing, and is left
// out.
double distance(const Rows& expected, const Rows& got) {
  double differences = 0, variance = 0;
  for (size_t row = 0; row < expected.size(); ++row) {
    double sum = 0, shift = 0;
    for (size_t i = 0; i < expected[row].size(); ++i) {
      const double value = expected[row][i], change = got[row][i] - value;
      sum += value;
      shift += change;
      variance += value * value;
      differences += change * change;
    }
    variance -= sum * sum / static_cast<double>(expected[row].size());
    differences -= shift * shift / static_cast<double>(expected[row].size());
  }
  return std::sqrt(std::abs(differences / variance));
}

size_t same_best_tokens(const Rows& expected, const Rows& got) {
  const auto best = [](const std::vector<float>& row) { return std::ranges::max_element(row) - row.begin(); };
  size_t same = 0;
  for (size_t row = 0; row < expected.size(); ++row) same += best(expected[row]) == best(got[row]) ? 1 : 0;
  return same;
}

}  // namespace

void print_devices() {
  print("Available devices:\n  CPU\n");
  for (const Device& device : list_devices())
    print(terminal_safe(fmt::format("  {}: {} ({}, {} free){}", device.name, device.description,
                                    format_bytes(device.total_bytes), format_bytes(device.free_bytes),
                                    device.kind == DeviceKind::kEmulated ? ", for tests" : "")) +
          "\n");
}

void run_check_gpu(const std::filesystem::path& path, const EngineOptions& options) {
  EngineOptions asked = options;
  asked.model.cheap_head = false;
  asked.model.max_rows = std::max(asked.model.max_rows, kSteps);
  const auto set_up = [&] { return Setup::bare(path, asked, 2 * round_up(kTokens, kPageTokens), 2, kSteps); };
  const Results got = [&] {
    const Setup setup = set_up();
    if (!setup.plan.gpu)
      throw Error(Code::kNotFound, "No GPU is in use, so there is nothing to check. See --list-devices.");
    print(fmt::format("{:13}{} on {}\n", "placement", setup.plan.gpu->placement(),
                      setup.plan.gpu->device.name));
    asked.model.kv_type = setup.plan.kv_type;
    return Trial(setup).run();
  }();
  asked.gpu.device = "none";
  const Results expected = Trial(set_up()).run();

  bool agrees = true;
  for (size_t i = 0; i < kPhases.size(); ++i) {
    const double apart = distance(expected[i], got[i]);
    agrees &= apart <= kMostDistance;
    print(fmt::format("{:13}logits {:.2f}% apart; the same best token in {} of {}\n", kPhases[i], 100 * apart,
                      same_best_tokens(expected[i], got[i]), got[i].size()));
  }
  if (!agrees)
    throw Error(
        Code::kSystem,
        "The GPU's logits lie over {:.0f}% from the CPU's. Update its driver and ggml, or use --device none.",
        100 * kMostDistance);
  print("The GPU agrees with the CPU.\n");
}

}  // namespace quoll
