#include "cli/bench.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <random>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/units.h"
#include "cli/models.h"
#include "cli/terminal.h"
#include "engine/startup/loading.h"
#include "model/model.h"

namespace quoll {
namespace {

constexpr size_t kDefaultTopK = 20;  // of Qwen's published sampling

// One repeated token would send every row to the same few experts, which then stay in the CPU's cache.
std::vector<Token> varied_tokens(size_t count, size_t vocabulary, std::mt19937& random) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % vocabulary);
  return tokens;
}

// Extends `sequence` by `tokens` and returns tokens a second. As in a server, a
// prompt needs logits after its last token and decoding needs them after every one.
double feed(Model& model, Sequence& sequence, std::span<const Token> tokens, bool decoding) {
  const size_t step = decoding ? 1 : model.options().max_rows;
  const auto start = std::chrono::steady_clock::now();
  for (size_t done = 0; done < tokens.size(); done += step) {
    std::vector<Row> rows =
        text_rows(tokens.subspan(done, std::min(step, tokens.size() - done)), sequence.length());
    rows.back().wants_logits = decoding || done + step >= tokens.size();
    rows.back().exact_logits = kDefaultTopK;
    const Segment batch[] = {{&sequence, rows}};
    model.forward(batch);
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return static_cast<double>(tokens.size()) / elapsed.count();
}

// Tokens a second in each repetition.
struct Rates {
  std::vector<double> prefill, decode;
  std::vector<double> reads, multiply_adds;  // the machine's limits
  ExpertTraffic traffic;                     // of all the decoding
};

void add_change(CacheTraffic& total, const CacheTraffic& before, const CacheTraffic& after) {
  total.hits += after.hits - before.hits;
  total.misses += after.misses - before.misses;
  total.bytes += after.bytes - before.bytes;
}

void add_limits(const CpuLimits& limits, Rates& rates) {
  rates.reads.push_back(limits.read_bytes_per_second);
  rates.multiply_adds.push_back(limits.int8_multiply_adds_per_second);
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Prints the median rate, and the share of the machine's `limit` (0 if none) that it takes at `cost` a token.
void report(std::string_view phase, size_t tokens, const std::vector<double>& rates, double cost,
            double limit, std::string_view unit) {
  if (rates.empty()) return;
  const double median = median_of(rates);
  print(fmt::format("{:8} {} tokens: {:.2f} tok/s ({:.2f} to {:.2f}), {:.2f} {}{}\n", phase, tokens, median,
                    std::ranges::min(rates), std::ranges::max(rates), median * cost / 1e9, unit,
                    limit > 0 ? fmt::format(", {:.1f}% of the limit", 100 * median * cost / limit) : ""));
}

void report(std::string_view cache, const CacheTraffic& traffic, size_t tokens) {
  if (traffic.hits + traffic.misses == 0) return;
  print(fmt::format(
      "{:8} in decode, its cache had {:.1f}% of the experts and took in {} a token\n", cache,
      100 * static_cast<double>(traffic.hits) / static_cast<double>(traffic.hits + traffic.misses),
      format_bytes(traffic.bytes / tokens)));
}

Setup setup_for(const Options& options, const BenchOptions& bench) {
  const std::filesystem::path path = locate_model(options).path;
  const size_t context =
      read_config(Checkpoint(path, options.engine.metadata), options.engine.model.rope).max_context;
  const size_t depth = *bench.depths.rbegin(), tokens = bench.prompt_tokens + bench.decode_tokens;
  if (tokens == 0 || depth + tokens > context)
    throw Error(Code::kInvalidInput,
                "-p and -n add up to {} tokens, and -d to {}. Give at least one, and in all at most {}, the "
                "model's context.",
                tokens, depth, context);
  return Setup::bare(path, options.engine, depth + tokens, depth > 0 ? 2 : 1, 1);
}

// One model with its settings.
class Subject {
 public:
  Subject(const Options& options, const BenchOptions& bench, std::string_view role)
      : bench_(bench), setup_(setup_for(options, bench)), probe_(make_cpu_probe(setup_.cpu)), role_(role) {
    before_loading_ = probe_();
    if (setup_.plan.total() + kCpuProbeBytes > setup_.plan.available) probe_ = nullptr;
    model_ = load_model(setup_);
    const ModelCosts& costs = model_->costs();
    introduce();
    print(fmt::format("weights  {:.2f} G parameters in {}; a decoded token reads {}\n",
                      static_cast<double>(costs.parameters) / 1e9, format_bytes(costs.weight_bytes),
                      format_bytes(costs.bytes_per_token)));
    print(fmt::format("machine  {}\n", model_->backend().description()));
    Sequence warm_up;
    rate(warm_up, std::min<size_t>(bench.prompt_tokens, 32), false);
    rate(warm_up, std::min<size_t>(bench.decode_tokens, 2), true);
  }

  const Rates& rates() const { return rates_; }
  void introduce() const {
    print(fmt::format("{:8} {}\n", role_, terminal_safe(setup_.checkpoint.path().string())));
  }

  void start_at(size_t depth) {
    rate(context_, depth - context_.length(), false);
    rates_ = {};
  }

  // A machine's limits drift, so the probe, if memory has room for one, takes turns with the model.
  void take_turn() {
    Sequence sequence = context_;
    if (bench_.prompt_tokens > 0) rates_.prefill.push_back(rate(sequence, bench_.prompt_tokens, false));
    const ExpertTraffic before = model_->backend().traffic();
    if (bench_.decode_tokens > 0) rates_.decode.push_back(rate(sequence, bench_.decode_tokens, true));
    add_change(rates_.traffic.disk, before.disk, model_->backend().traffic().disk);
    add_change(rates_.traffic.gpu, before.gpu, model_->backend().traffic().gpu);
    add_limits(probe_ ? probe_() : before_loading_, rates_);
  }

  // Attention counts as at the middle of a phase. Decode also reads and writes DeltaNet's state.
  void report_rates() const {
    const CpuLimits limits{median_of(rates_.reads), median_of(rates_.multiply_adds)};
    print(fmt::format("limits   {:.2f} GB/s from memory, {:.2f} G multiply-adds/s in int8\n",
                      limits.read_bytes_per_second / 1e9, limits.int8_multiply_adds_per_second / 1e9));
    const bool at_limits = !setup_.plan.gpu && setup_.plan.streamed_bytes == 0;  // else others bind it
    const ModelCosts& costs = model_->costs();
    const auto attention = [&](size_t tokens) {
      return attention_costs(model_shape(setup_.bound, model_->options()), context_.length() + tokens);
    };
    const size_t prompt = bench_.prompt_tokens, decoded = bench_.decode_tokens;
    const uint64_t multiply_adds = costs.multiply_adds_per_token + attention(prompt / 2).multiply_adds;
    const uint64_t bytes =
        costs.bytes_per_token + 2 * costs.recurrent_bytes + attention(prompt + decoded / 2).bytes;
    report("prefill", prompt, rates_.prefill, static_cast<double>(multiply_adds),
           at_limits ? limits.int8_multiply_adds_per_second : 0, "G multiply-adds/s");
    report("decode", decoded, rates_.decode, static_cast<double>(bytes),
           at_limits ? limits.read_bytes_per_second : 0, "GB/s");
    report("disk", rates_.traffic.disk, rates_.decode.size() * decoded);
    report("GPU", rates_.traffic.gpu, rates_.decode.size() * decoded);
  }

 private:
  double rate(Sequence& sequence, size_t tokens, bool decoding) {
    return feed(*model_, sequence, varied_tokens(tokens, model_->config().vocabulary, random_), decoding);
  }

  const BenchOptions& bench_;
  const Setup setup_;
  std::function<CpuLimits()> probe_;
  CpuLimits before_loading_;
  std::string_view role_;
  std::unique_ptr<Model> model_;
  std::mt19937 random_{1};
  Sequence context_;
  Rates rates_;
};

void report_ratio(std::string_view phase, std::vector<double> rates, const std::vector<double>& others) {
  if (rates.empty()) return;
  for (size_t turn = 0; turn < rates.size(); ++turn) rates[turn] /= others[turn];
  print(fmt::format("ratio    {} is {:.2f} times as fast as the reference's ({:.2f} to {:.2f})\n", phase,
                    median_of(rates), std::ranges::min(rates), std::ranges::max(rates)));
}

}  // namespace

void run_bench(const Options& options) {
  const BenchOptions& bench = options.bench;
  std::deque<Subject> subjects;
  subjects.emplace_back(options, bench, "model");
  if (options.reference) subjects.emplace_back(*options.reference, bench, "against");

  for (const size_t depth : bench.depths) {
    if (*bench.depths.rbegin() > 0) print(fmt::format("\ndepth    {} tokens\n", depth));
    for (Subject& subject : subjects) subject.start_at(depth);
    for (size_t turn = 0; turn < bench.repetitions; ++turn)
      for (size_t i = 0; i < subjects.size(); ++i) subjects[(turn + i) % subjects.size()].take_turn();
    for (const Subject& subject : subjects) {
      if (options.reference) subject.introduce();
      subject.report_rates();
    }
    if (!options.reference) continue;
    report_ratio("prefill", subjects[0].rates().prefill, subjects[1].rates().prefill);
    report_ratio("decode", subjects[0].rates().decode, subjects[1].rates().decode);
  }
}

}  // namespace quoll
