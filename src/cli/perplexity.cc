#include "cli/perplexity.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "cli/models.h"
#include "cli/terminal.h"
#include "engine/startup/loading.h"
#include "model/model.h"
#include "sampling/sampler.h"
#include "text/tokenizer.h"

namespace quoll {
namespace {

// Two large models do not fit in memory together, so the reference runs first and leaves this many of its
// likeliest tokens at each position. The others count as one.
constexpr size_t kKeptTokens = 1000;

constexpr size_t kLogitRows = 128;  // in a pass; each takes 1 MB
constexpr std::chrono::seconds kProgressInterval{10};

class Mean {
 public:
  void add(double value) {
    ++count_;
    sum_ += value;
    squares_ += value * value;
  }

  double value() const { return sum_ / count_; }
  double standard_error() const {
    return count_ > 1 ? std::sqrt(std::max(0.0, squares_ / count_ - value() * value()) / (count_ - 1)) : 0;
  }

 private:
  double count_ = 0, sum_ = 0, squares_ = 0;
};

// A model with its settings, checked against the text but not yet loaded.
class Reader {
 public:
  // What the model makes of one position: the text's next token with its log-probability, and all logits.
  using Visit = std::function<void(GeneratedToken next, std::span<const float> logits)>;

  Reader(const Options& options, const PerplexityOptions& work, std::string_view text)
      : checkpoint_(locate_model(options).path),
        engine_(options.engine),
        config_(read_config(Checkpoint(checkpoint_.path(), engine_.metadata), engine_.model.rope)),
        chunk_(work.chunk_tokens),
        tokens_(Tokenizer(checkpoint_).encode(text, AddedTokens::kAsText)) {
    if (chunk_ > config_.max_context)
      throw Error(Code::kInvalidInput, "-c is {}, but the model's context is {} tokens. Give at most that.",
                  chunk_, config_.max_context);
    if (tokens_.size() < chunk_)
      throw Error(Code::kInvalidInput,
                  "{} has {} tokens, and one chunk takes {}. Use a longer text or a smaller -c.", work.file,
                  tokens_.size(), chunk_);
    tokens_.resize(chunk_ * std::min(tokens_.size() / chunk_, work.chunks.value_or(SIZE_MAX)));
  }

  std::string name() const { return terminal_safe(checkpoint_.path().string()); }
  size_t chunks() const { return tokens_.size() / chunk_; }
  size_t scored_tokens() const { return chunks() * (chunk_ - 1 - chunk_ / 2); }

  bool reads_like(const Reader& other) const {
    return config_.vocabulary == other.config_.vocabulary && tokens_ == other.tokens_;
  }

  // Visits the second half of each chunk, as llama-perplexity does, with `top` of the likeliest tokens.
  // Returns the surprise at the text's tokens, in nats.
  Mean read(size_t top, const Visit& visit) const {
    EngineOptions options = engine_;
    options.model.max_rows = std::min(options.model.max_rows, chunk_);
    options.model.approximate_head = false;
    const std::unique_ptr<Model> model =
        load_model(Setup::bare(checkpoint_.path(), options, chunk_, 1, kLogitRows));

    Mean surprise;
    auto reported = std::chrono::steady_clock::now();
    for (size_t index = 0; index < chunks(); ++index) {
      read_chunk(
          *model, std::span(tokens_).subspan(index * chunk_, chunk_), [&](Token next, const Logits& logits) {
            if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
              throw Error(
                  Code::kBadFile,
                  "The scores of {} are not finite numbers. Its weights may be damaged: download them again.",
                  name());
            GeneratedToken scored = with_logprobs(next, logits, top);
            surprise.add(-scored.logprob);
            visit(std::move(scored), logits);
          });
      if (const auto now = std::chrono::steady_clock::now(); now - reported >= kProgressInterval) {
        spdlog::info("Chunk {} of {}: perplexity {:.4f} so far.", index + 1, chunks(),
                     std::exp(surprise.value()));
        reported = now;
      }
    }
    return surprise;
  }

 private:
  template <class Score>
  static void read_chunk(Model& model, std::span<const Token> chunk, const Score& score) {
    Sequence sequence;
    const size_t half = chunk.size() / 2;
    while (sequence.length() < chunk.size() - 1) {
      const size_t first = sequence.length();
      const size_t first_scored = std::max(first, half);
      const size_t end = std::min({chunk.size() - 1, first + model.options().max_rows,
                                   first_scored + model.options().max_output_rows});
      std::vector<Row> rows = text_rows(chunk.subspan(first, end - first), first);
      for (size_t at = first_scored; at < end; ++at) rows[at - first].wants_logits = true;
      const Segment batch[] = {{&sequence, rows}};
      size_t next = first_scored + 1;
      for (const Logits& logits : model.forward(batch).logits) score(chunk[next++], logits);
    }
  }

  Checkpoint checkpoint_;
  EngineOptions engine_;
  Config config_;
  size_t chunk_;
  std::vector<Token> tokens_;  // whole chunks
};

// One token's term of KL(p ‖ q). The added q - p sums to nothing, and cancels the rounding of both totals.
double divergence_term(double log_p, double log_q) {
  return std::max(0.0, std::exp(log_p) * (log_p - log_q - 1) + std::exp(log_q));
}

// KL(reference ‖ model) in nats. `own` is the model's word on the same token as `reference`.
double divergence(const GeneratedToken& reference, const GeneratedToken& own, std::span<const float> logits) {
  const double log_total = double{logits[own.token]} - own.logprob;
  double sum = 0, reference_rest = 1, own_rest = 1;
  for (const auto& [token, logprob] : reference.top) {
    const double own_logprob = logits[token] - log_total;
    sum += divergence_term(logprob, own_logprob);
    reference_rest -= std::exp(double{logprob});
    own_rest -= std::exp(own_logprob);
  }
  const auto log_of = [](double rest) { return std::log(std::max(rest, 1e-5)); };  // less is lost in rounding
  return sum + divergence_term(log_of(reference_rest), log_of(own_rest));
}

std::string perplexity_of(const Mean& surprise) {
  const double perplexity = std::exp(surprise.value());
  return fmt::format("{:.4f} +/- {:.4f}", perplexity, perplexity * surprise.standard_error());
}

void report(std::string_view name, std::string_view text) { print(fmt::format("{:12}{}\n", name, text)); }

void compare(const Reader& reader, const Reader& reference) {
  std::vector<GeneratedToken> expected;
  const Mean reference_surprise = reference.read(
      kKeptTokens, [&](GeneratedToken next, auto /*logits*/) { expected.push_back(std::move(next)); });

  Mean change, kl, agreement;
  std::vector<double> divergences;
  const Mean surprise = reader.read(1, [&](const GeneratedToken& next, std::span<const float> logits) {
    const GeneratedToken& other = expected[divergences.size()];
    divergences.push_back(divergence(other, next, logits));
    kl.add(divergences.back());
    change.add(other.logprob - next.logprob);
    agreement.add(next.top.front().token == other.top.front().token ? 100 : 0);
  });
  std::ranges::sort(divergences);
  const auto percentile = [&](size_t percent) {
    return divergences[(divergences.size() - 1) * percent / 100];
  };

  report("perplexity", perplexity_of(surprise));
  report("reference", fmt::format("{} from {}", perplexity_of(reference_surprise), reference.name()));
  report("change", fmt::format("{:+.3f}% +/- {:.3f}%", 100 * std::expm1(change.value()),
                               100 * std::exp(change.value()) * change.standard_error()));
  report("KL", fmt::format("{:.3e} +/- {:.1e} nats; median {:.1e}, 99th percentile {:.1e}, worst {:.1e}",
                           kl.value(), kl.standard_error(), percentile(50), percentile(99), percentile(100)));
  report("top token",
         fmt::format("{:.2f}% +/- {:.2f}% the same", agreement.value(), agreement.standard_error()));
}

}  // namespace

void run_perplexity(const Options& options) {
  const PerplexityOptions& work = options.perplexity;
  if (work.file.empty()) throw Error(Code::kInvalidInput, "Name the text to read with -f FILE.");
  const std::string text = read_text_file(work.file);
  const Reader reader(options, work, text);
  std::optional<Reader> reference;
  if (options.reference && !reference.emplace(*options.reference, work, text).reads_like(reader))
    throw Error(Code::kInvalidInput,
                "{} and {} have different vocabularies, so their tokens cannot be compared. Use two models "
                "of one family.",
                reader.name(), reference->name());

  report("model", reader.name());
  report("text", fmt::format("{} tokens scored, in {} chunk{} of {}", reader.scored_tokens(), reader.chunks(),
                             reader.chunks() == 1 ? "" : "s", work.chunk_tokens));
  if (reference) return compare(reader, *reference);
  report("perplexity", perplexity_of(reader.read(0, [](const GeneratedToken& /*next*/, auto /*logits*/) {})));
}

}  // namespace quoll
