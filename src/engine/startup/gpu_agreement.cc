#include "engine/startup/gpu_agreement.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "base/strings.h"

namespace quoll {
namespace {

// A bound is a multiple of the measured rounding, plus an allowance for sums in 16 bits, which the CPU has no
// counterpart of. docs/hardware.md has the figures behind them.
constexpr double kTimesRounding = 3;
constexpr double kAllowance = 0.015;

// A row whose router is this close to a tie, in multiples of the scores' rounding, may go to another expert.
constexpr double kTieWidth = 6;

constexpr size_t kRoundedTogether = 32;  // activations with one scale

constexpr Phase kProbedPhases[] = {Phase::kPrompt, Phase::kDecode, Phase::kRestored, Phase::kTogether,
                                   Phase::kDrafts};

struct Record {
  Site site;
  std::vector<float> rows, margins;
};

// The CPU's run, with exact keys and values.
using Reference = std::map<Phase, std::vector<Record>>;

struct RowError {
  Phase phase;
  double error;
  float margin = INFINITY;  // in the reference
  float margin_change = 0;
};

using Errors = std::map<Site, std::vector<RowError>>;

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + static_cast<ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

double maximum(const std::vector<double>& values) { return values.empty() ? 0 : std::ranges::max(values); }

// Adds the error of rounding to so many bits, drawn anew.
void add_rounding(std::span<float> rows, int bits, std::mt19937& random) {
  for (; !rows.empty(); rows = rows.subspan(std::min(rows.size(), kRoundedTogether))) {
    const std::span<float> block = rows.first(std::min(rows.size(), kRoundedTogether));
    const float step =
        std::ldexp(std::abs(std::ranges::max(block, {}, [](float x) { return std::abs(x); })), 1 - bits);
    for (float& value : block) value += step * (static_cast<float>(random()) * 0x1p-32F - 0.5F);
  }
}

std::vector<float> margins_at(const Model& model, Site site) {
  return site.stage == PassStage::kFeedForward ? model.backend().back().routing_margins()
                                               : std::vector<float>();
}

Reference record(Model& model) {
  Reference reference;
  std::vector<Record>* records = nullptr;
  Trial trial(model, true, [&](Site site, std::span<float> rows) {
    records->push_back({site, {rows.begin(), rows.end()}, margins_at(model, site)});
  });
  for (const Phase phase : kProbedPhases) {
    records = &reference[phase];
    trial.run(phase);
  }
  return reference;
}

// Runs the trial again, and notes how far each row lies from the reference.
class Comparison {
 public:
  struct Mode {
    bool forced = false;        // each stage starts from the reference's rows; else only logits are compared
    std::optional<int> rounds;  // to so many bits, after each stage
  };

  Comparison(Model& model, const Reference& reference, Mode mode)
      : model_(model),
        reference_(reference),
        mode_(mode),
        trial_(model, mode.forced || mode.rounds, std::bind_front(&Comparison::observe, this)) {}

  void run(Phase phase) {
    phase_ = phase;
    next_ = reference_.at(phase == Phase::kFullBatch ? Phase::kPrompt : phase).begin();
    trial_.run(phase);
  }

  Errors errors;

 private:
  void observe(Site site, std::span<float> rows) {
    while (next_->site != site) ++next_;
    const Record& expected = *next_++;
    const bool adds = site.stage && site.stage != PassStage::kInput;
    if (mode_.forced || !site.stage) compare(expected, rows, adds ? &*(next_ - 2) : nullptr);
    if (!site.stage) return;
    if (mode_.forced) std::ranges::copy(expected.rows, rows.begin());
    if (mode_.rounds) add_rounding(rows, *mode_.rounds, random_);
    input_.assign(rows.begin(), rows.end());
  }

  // Of what the stage has added, if there is a record `before` it. A row that adds little counts as one that
  // adds the usual amount.
  void compare(const Record& expected, std::span<const float> rows, const Record* before) {
    const size_t width =
        expected.site.stage ? model_.config().streams.count * model_.config().hidden : rows.size();
    std::vector<double> differences(rows.size() / width), lengths(differences.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      const double wanted = double{expected.rows[i]} - (before ? before->rows[i] : 0);
      const double difference = double{rows[i]} - (before ? input_[i] : 0) - wanted;
      differences[i / width] += difference * difference;
      lengths[i / width] += wanted * wanted;
    }
    const double usual = median(lengths);
    const std::vector<float> margins = margins_at(model_, expected.site);
    for (size_t row = 0; row < lengths.size(); ++row) {
      const double error =
          differences[row] == 0 ? 0 : std::sqrt(differences[row] / std::max(lengths[row], usual));
      RowError& noted =
          errors[expected.site].emplace_back(RowError{phase_, std::isnan(error) ? INFINITY : error});
      if (expected.margins.empty() || std::isinf(expected.margins[row])) continue;
      noted.margin = expected.margins[row];
      if (!margins.empty()) noted.margin_change = margins[row] - noted.margin;
    }
  }

  Model& model_;
  const Reference& reference_;
  const Mode mode_;
  Trial trial_;
  Phase phase_{};
  std::vector<Record>::const_iterator next_;
  std::vector<float> input_;
  std::mt19937 random_{1};
};

Errors measure_rounding(Model& model, const Reference& reference, Comparison::Mode mode) {
  Comparison comparison(model, reference, mode);
  for (const Phase phase : kProbedPhases) comparison.run(phase);
  return std::move(comparison.errors);
}

// What the two runs of the GPU gave, or the two of the CPU with more rounding.
struct Runs {
  Errors forced, whole;
};

// Without the rows that rounding may send to another expert.
std::vector<double> errors_of(const std::vector<RowError>& rows, std::optional<Phase> phase, double tie = 0) {
  std::vector<double> errors;
  for (const RowError& row : rows)
    if (row.phase == phase.value_or(row.phase) && row.margin >= tie) errors.push_back(row.error);
  return errors;
}

double tie_width(const std::vector<RowError>& rounding) {
  double squares = 0;
  for (const RowError& row : rounding) squares += double{row.margin_change} * row.margin_change;
  return kTieWidth * std::sqrt(squares / static_cast<double>(rounding.size()));
}

std::string name_of(Site site, const Model& model) {
  const Config& config = model.config();
  const std::vector<size_t>& kept = model.options().layers;
  if (!site.stage) return "the output head";
  const bool is_mtp = site.layer == config.recurrent.size();
  if (site.stage == PassStage::kInput) return is_mtp ? "the input of the MTP head" : "the embedding";
  const char* part = site.stage == PassStage::kFeedForward     ? "the feed-forward network"
                     : !is_mtp && config.recurrent[site.layer] ? "DeltaNet"
                                                               : "attention";
  return is_mtp ? fmt::format("{} of the MTP head", part)
                : fmt::format("{} of layer {}", part, kept.empty() ? site.layer : kept[site.layer]);
}

Finding judge(Phase phase, const Runs& gpu, const Runs& rounding, const Model& model) {
  Finding finding{.phase = phase, .logits_apart = median(errors_of(gpu.whole.at({}), phase))};
  const auto consider = [&](const std::string& site, double error, double rounding_error) {
    const double bound = kAllowance + kTimesRounding * rounding_error;
    spdlog::debug("{}, {}: {:.4f} apart; rounding {:.4f}", kPhaseNames[static_cast<size_t>(phase)], site,
                  error, rounding_error);
    if (error / bound < finding.error / finding.bound) return;
    finding.site = site;
    finding.error = error;
    finding.bound = bound;
  };
  for (const auto& [site, rows] : gpu.forced) {
    const std::vector<RowError>& noise = rounding.forced.at(site);
    const double tie = tie_width(noise);
    const std::vector<double> got = errors_of(rows, phase, tie), usual = errors_of(noise, {}, tie);
    if (got.empty()) continue;
    consider(name_of(site, model), median(got),
             std::max(median(usual), median(errors_of(noise, phase, tie))));
    consider("a row of " + name_of(site, model), maximum(got), maximum(usual));
  }
  // Here rows do go to other experts, so a typical one is held against the worst.
  consider("the whole pass", finding.logits_apart, maximum(errors_of(rounding.whole.at({}), {})) / 2);
  return finding;
}

}  // namespace

std::string Finding::describe() const {
  if (!failure.empty()) return failure;
  return fmt::format("{} is {:.2f}% off, where rounding explains {:.2f}%", site, 100 * error, 100 * bound);
}

Verdict Agreement::verdict() const {
  const auto first = std::ranges::find_if_not(findings, &Finding::passes);
  return first == findings.end()          ? Verdict::kAgrees
         : first->phase == Phase::kDrafts ? Verdict::kDraftsDiffer
                                          : Verdict::kDiffers;
}

std::string Agreement::reason() const {
  const auto first = std::ranges::find_if_not(findings, &Finding::passes);
  if (first == findings.end()) return "";
  return fmt::format("{}: {}", kPhaseNames[static_cast<size_t>(first->phase)], first->describe());
}

// Products with floats round to bf16 at worst, which is about as fine as 10 bits with a shared scale.
// NVIDIA's newest cards multiply FP4 weights with FP4 rows.
int activation_bits(const Checkpoint& checkpoint, std::string_view api) {
  int bits = 10;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (tensor.encoding == nullptr || !tensor.encoding->is_float()) bits = std::min(bits, 8);
    if (api == "CUDA" && tensor.type.ends_with("FP4")) bits = 4;
  }
  return bits;
}

Agreement compare_with_cpu(const Contestants& contestants) {
  const Reference reference = record(*contestants.on_cpu(KvType::kF32));
  std::unique_ptr<Model> model = contestants.on_cpu(contestants.kv_type);
  const Runs rounding = {measure_rounding(*model, reference, {true, contestants.activation_bits}),
                         measure_rounding(*model, reference, {false, contestants.activation_bits})};
  model.reset();
  model = contestants.on_gpu();

  std::vector<Phase> phases = {Phase::kPrompt, Phase::kDecode, Phase::kRestored, Phase::kTogether,
                               Phase::kFullBatch};
  if (model->options().rolls_back) phases.push_back(Phase::kDrafts);
  std::string failure;
  const auto run = [&](bool forced) {
    Comparison comparison(*model, reference, {forced});
    for (const Phase phase : phases) {
      try {
        if (!forced || phase != Phase::kFullBatch) comparison.run(phase);
      } catch (const std::exception& error) {
        if (phase != Phase::kDrafts) throw;
        failure = error.what();
      }
    }
    return std::move(comparison.errors);
  };
  const Runs gpu = {run(true), run(false)};

  Agreement agreement;
  for (const Phase phase : phases) agreement.findings.push_back(judge(phase, gpu, rounding, *model));
  agreement.findings.back().failure = failure;
  return agreement;
}

}  // namespace quoll
