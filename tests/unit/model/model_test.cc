// A row's logits depend on its own history and on nothing else. Every comparison here is exact.
#include "model/model.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "support/tiny_model.h"

namespace quoll {
namespace {

using test::TinyKind;
using Logits = std::vector<std::vector<float>>;
using Tokens = std::vector<Token>;

constexpr size_t kLength = 560;  // into a third page

Tokens random_tokens(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % test::kTinyVocabulary);
  return tokens;
}

std::vector<Row> asking_rows(std::span<const Token> tokens, size_t position) {
  std::vector<Row> rows = text_rows(tokens, position);
  for (Row& row : rows) row.wants_logits = true;
  return rows;
}

Logits forward(Model& model, const std::vector<Segment>& batch) {
  Logits logits;
  for (const std::span<const float> row : model.forward(batch).logits)
    logits.emplace_back(row.begin(), row.end());
  return logits;
}

// Takes `sequence` from its length to `end`, `chunk` tokens at a time.
Logits extend(Model& model, Sequence& sequence, const Tokens& tokens, size_t end, size_t chunk = kLength) {
  Logits logits;
  while (sequence.length() < end) {
    const size_t at = sequence.length();
    const auto rows = asking_rows({&tokens[at], std::min(chunk, end - at)}, at);
    for (auto& row : forward(model, {{&sequence, rows}})) logits.push_back(std::move(row));
  }
  return logits;
}

class Forward : public testing::TestWithParam<TinyKind> {
 protected:
  Model load(size_t threads, KvTypes kv_type = {}) const {
    return {checkpoint,
            make_cpu_backend({.threads = threads}),
            {.kv_type = kv_type, .max_rows = kLength, .max_output_rows = kLength}};
  }

  Logits afresh(const Tokens& input, size_t chunk = kLength) {
    Sequence sequence;
    return extend(model, sequence, input, input.size(), chunk);
  }

  // Whether `logits` are those of the rows from `first` on, when all are computed in one pass.
  testing::AssertionResult as_in_one_pass(const Logits& logits, size_t first = 0) const {
    if (logits.empty()) return testing::AssertionFailure() << "there are no logits";
    for (size_t i = 0; i < logits.size(); ++i)
      if (logits[i] != expected[first + i])
        return testing::AssertionFailure() << "row " << first + i << " differs";
    return testing::AssertionSuccess();
  }

  const Checkpoint checkpoint = test::tiny_checkpoint(GetParam());
  Model model = load(2);
  const Tokens tokens = random_tokens(kLength, 1);
  const Tokens others = random_tokens(kLength, 2);
  const Logits expected = afresh(tokens);
};

TEST_P(Forward, LogitsDependOnTheDistantPast) {
  Tokens changed = tokens;
  changed[0] = (changed[0] + 1) % static_cast<Token>(test::kTinyVocabulary);
  const std::vector<float> last = afresh(changed).back();
  EXPECT_NE(last, expected.back());
  EXPECT_TRUE(std::ranges::all_of(last, [](float logit) { return std::isfinite(logit); }));
}

TEST_P(Forward, ChunkingChangesNothing) {
  for (const size_t chunk : {1, 3, 17, 100, 256}) EXPECT_TRUE(as_in_one_pass(afresh(tokens, chunk))) << chunk;
}

TEST_P(Forward, ThreadCountChangesNothing) {
  for (const size_t threads : {1, 3, 7}) {
    Model other = load(threads);
    Sequence sequence;
    EXPECT_TRUE(as_in_one_pass(extend(other, sequence, tokens, 530))) << threads;
    EXPECT_TRUE(as_in_one_pass(extend(other, sequence, tokens, kLength, 1), 530)) << threads;
  }
}

TEST_P(Forward, NeighboursInTheBatchChangeNothing) {
  std::mt19937 random(5);
  Sequence ours, before, after;
  extend(model, after, others, 250);
  while (ours.length() < kLength) {
    const size_t at = ours.length();
    const auto mine = asking_rows({&tokens[at], std::min<size_t>(1 + random() % 40, kLength - at)}, at);
    const auto first = text_rows({others.data(), 1 + random() % 9}, before.length());
    const auto last = text_rows({others.data(), 1}, after.length());
    ASSERT_TRUE(as_in_one_pass(forward(model, {{&before, first}, {&ours, mine}, {&after, last}}), at));
  }
}

TEST_P(Forward, RowsThatAskForNothingChangeNothing) {
  Sequence ours, silent;
  std::vector<Row> rows = text_rows({tokens.data(), 300}, 0);
  rows[290].wants_logits = rows[297].wants_logits = true;
  const Logits logits = forward(model, {{&silent, text_rows({tokens.data(), 40}, 0)}, {&ours, rows}});
  EXPECT_EQ(logits, (Logits{expected[290], expected[297]}));
  EXPECT_TRUE(as_in_one_pass(extend(model, ours, tokens, 310), 300));
  EXPECT_TRUE(as_in_one_pass(extend(model, silent, tokens, 50), 40));
}

TEST_P(Forward, ASavedSequenceResumesAsIfNothingHadHappened) {
  for (const size_t saved_at : {1, 256, 300}) {
    Sequence sequence;
    extend(model, sequence, tokens, saved_at);
    const Sequence saved = sequence;
    for (int time = 0; time < 2; ++time) {
      extend(model, sequence, others, saved_at + 30);
      sequence = saved;
    }
    EXPECT_TRUE(as_in_one_pass(extend(model, sequence, tokens, kLength), saved_at));
  }
}

TEST_P(Forward, TwoCopiesGoSeparateWays) {
  Sequence ours;
  extend(model, ours, tokens, 100);
  Sequence theirs = ours;
  const auto mine = asking_rows({&tokens[100], 20}, 100);
  const auto different = text_rows({others.data(), 30}, 100);
  EXPECT_TRUE(as_in_one_pass(forward(model, {{&ours, mine}, {&theirs, different}}), 100));
  EXPECT_TRUE(as_in_one_pass(extend(model, ours, tokens, 140), 120));
}

TEST_P(Forward, RejectedDraftsLeaveNoTrace) {
  std::mt19937 random(9);
  Sequence sequence;
  while (sequence.length() + 8 < kLength) {
    const size_t at = sequence.length();
    const size_t settled = random() % 3, drafts = 1 + random() % 5, accepted = random() % (drafts + 1);
    Tokens guess(&tokens[at], &tokens[at + settled + drafts]);
    std::copy_n(&others[at], drafts - accepted, guess.end() - static_cast<ptrdiff_t>(drafts - accepted));
    const auto rows = asking_rows(guess, at);
    Logits logits = forward(model, {{&sequence, rows, drafts}});
    ASSERT_EQ(sequence.unverified(), drafts);
    model.commit(sequence, accepted);
    ASSERT_EQ(sequence.length(), at + settled + accepted);
    logits.resize(settled + accepted);
    if (!logits.empty()) ASSERT_TRUE(as_in_one_pass(logits, at));
  }
}

// The counts outgrow a replay buffer, and lie across the edges of DeltaNet's windows and chunks.
TEST_P(Forward, AcceptedDraftsCountInCopiesAndInWhatIsSaved) {
  const struct {
    size_t settled, drafts, accepted;
  } steps[] = {{1, 3, 2},   {0, 16, 16}, {1, 17, 9}, {20, kMaxUnverified, 60},
               {70, 50, 1}, {150, 2, 2}, {0, 1, 1}};
  for (const size_t threads : {1, 3}) {
    Model other = load(threads);
    const auto verify = [&](Sequence& sequence, const Tokens& text, size_t settled, size_t drafts) {
      const size_t at = sequence.length();
      return forward(other, {{&sequence, asking_rows({&text[at], settled + drafts}, at), drafts}});
    };
    Sequence sequence;
    for (const auto& [settled, drafts, accepted] : steps) {
      const size_t at = sequence.length();
      ASSERT_TRUE(as_in_one_pass(verify(sequence, tokens, settled, drafts), at));
      other.commit(sequence, accepted);

      Sequence fork = sequence, saved = sequence;
      verify(fork, others, 1, 5);
      other.replay(saved);
      saved = {saved.length(), saved.pages(), saved.recurrent()};
      ASSERT_TRUE(as_in_one_pass(verify(saved, tokens, 2, 0), sequence.length()));
    }
  }
}

TEST_P(Forward, OnlyAPlainModelCanBeCutBack) {
  Sequence sequence;
  extend(model, sequence, tokens, 200);
  extend(model, sequence, others, 400);
  EXPECT_FALSE(sequence.rewind(401));
  ASSERT_EQ(sequence.rewind(200), GetParam() == TinyKind::kPlain);
  if (GetParam() != TinyKind::kPlain) ASSERT_TRUE(sequence.rewind(0));
  const size_t from = sequence.length();
  EXPECT_TRUE(as_in_one_pass(extend(model, sequence, tokens, kLength), from));
}

TEST_P(Forward, ALongContextIsTheSameSharedOutOrNot) {
  const Tokens text = random_tokens(9 * kPageTokens, 4);  // more pages than one thread takes in a wave
  Model single = load(1);
  Sequence sequence;
  extend(single, sequence, text, text.size() - 300);
  Sequence copy = sequence;
  EXPECT_TRUE(extend(single, copy, text, text.size(), 20) == extend(single, sequence, text, text.size()));
}

TEST_P(Forward, AnEmbeddingCanStandInForAToken) {
  const std::vector<float> embedding =
      checkpoint.matrix("token_embd.weight", {test::kTinyVocabulary, model.config().hidden})
          .slice(static_cast<size_t>(tokens[1]), 1)
          .values();
  std::vector<Row> rows = asking_rows({tokens.data(), 3}, 0);
  if (model.config().ngrams.tables.empty()) rows[1].token = -1;  // or else it is still hashed
  rows[1].embedding = embedding;
  Sequence sequence;
  EXPECT_TRUE(as_in_one_pass(forward(model, {{&sequence, rows}})));
}

TEST_P(Forward, TheHiddenStateIsWhatTheHeadMultiplies) {
  std::vector<Row> rows = text_rows({tokens.data(), 3}, 0);
  rows[1].wants_hidden = true;
  Sequence sequence;
  const Segment segment{&sequence, rows};
  const Outputs& outputs = model.forward({&segment, 1});
  ASSERT_EQ(outputs.hidden.size(), 1U);
  const size_t width = model.config().hidden;
  const std::vector<float> head =
      checkpoint.matrix("token_embd.weight", {test::kTinyVocabulary, width}).values();
  for (size_t token = 0; token < test::kTinyVocabulary; ++token) {
    float logit = 0;
    for (size_t i = 0; i < width; ++i) logit += head[token * width + i] * outputs.hidden[0][i];
    EXPECT_NEAR(logit, expected[1][token], 0.05);  // the head sees it rounded to 8 bits
  }
}

TEST_P(Forward, EveryKvTypeIsIndependentOfChunking) {
  using enum KvType;
  for (const KvTypes type : {KvTypes{kBF16, kF32}, {kQ8, kQ4}, {kQ4, kQ8}}) {
    Model other = load(2, type);
    Sequence whole, pieces;
    const Logits logits = extend(other, whole, tokens, 300);
    EXPECT_TRUE(logits == extend(other, pieces, tokens, 300, 7));
    EXPECT_FALSE(as_in_one_pass(logits));
  }
}

TEST_P(Forward, FewerBitsOfKeysAndValuesStrayFurtherButNotFar) {
  const auto distance = [&](KvTypes type) {
    Model other = load(1, type);
    Sequence sequence;
    const auto logits = extend(other, sequence, tokens, 300);
    double squares = 0, whole = 0;
    for (size_t row = 0; row < logits.size(); ++row) {
      for (size_t i = 0; i < logits[row].size(); ++i) {
        squares += std::pow(logits[row][i] - expected[row][i], 2);
        whole += std::pow(expected[row][i], 2);
      }
    }
    return std::sqrt(squares / whole);
  };
  const double bytes = distance(KvType::kQ8), nibbles = distance(KvType::kQ4);
  EXPECT_LT(bytes, 0.03);
  EXPECT_LT(bytes, nibbles);
  EXPECT_LT(nibbles, 0.15);
}

TEST_P(Forward, ATokenOutsideTheVocabularyChangesNothing) {
  Sequence sequence;
  extend(model, sequence, tokens, 5);
  for (const Token bad : {-1, static_cast<Token>(test::kTinyVocabulary)}) {
    const auto rows = text_rows(Tokens{3, bad}, 5);
    EXPECT_THROW(forward(model, {{&sequence, rows}}), Error);
  }
  EXPECT_TRUE(as_in_one_pass(extend(model, sequence, tokens, 9), 5));
}

INSTANTIATE_TEST_SUITE_P(In, Forward,
                         testing::Values(TinyKind::kMoe, TinyKind::kDense, TinyKind::kPlain,
                                         TinyKind::kQwen4));

// Long enough for the best blocks to be found in several rounds, and for threads to share one row's pages.
TEST(SparseAttention, ChoosesTheSameBlocksSharedOutOrNot) {
  const BoundModel bound = test::tiny_model(TinyKind::kQwen4, /*mtp=*/false);
  const Tokens text = random_tokens(25 * kPageTokens, 4);
  const ModelOptions options{.max_rows = kLength, .max_output_rows = kLength};
  Model single(bound, make_cpu_backend({.threads = 1}), options),
      shared(bound, make_cpu_backend({.threads = 3}), options);
  Sequence sequence;
  extend(single, sequence, text, text.size() - 20);
  Sequence copy = sequence;
  EXPECT_TRUE(extend(shared, copy, text, text.size(), 2) == extend(single, sequence, text, text.size()));
}

TEST(Planning, ReadsNoTensorData) {
  const test::TinyFile file(TinyKind::kMoe, test::kTinyVocabulary, /*mtp=*/true);
  const Checkpoint checkpoint(file.path);
  const ModelCosts loaded =
      Model(BoundModel(checkpoint).with_mtp_head(checkpoint), make_cpu_backend()).costs();

  std::filesystem::resize_file(file.path, 0);  // so that any read throws
  const BoundModel bound = BoundModel(checkpoint).with_mtp_head(checkpoint);
  const ModelCosts planned = measure_model(bound, {}, {.threads = 1});
  EXPECT_EQ(planned.weight_bytes, loaded.weight_bytes);
  EXPECT_EQ(planned.bytes_per_token, loaded.bytes_per_token);
  EXPECT_EQ(planned.recurrent_bytes, loaded.recurrent_bytes);
  const ModelCosts streamed = measure_model(bound, {}, {.threads = 1, .expert_share = 0});
  EXPECT_GT(streamed.scratch_bytes, planned.scratch_bytes);
  EXPECT_THROW(Model(bound, make_cpu_backend()), Error);
}

TEST(Planning, MapsNoScratch) {
  const auto scratch = [](size_t rows) {
    return measure_model(test::tiny_checkpoint(TinyKind::kMoe), {.max_rows = rows}, {.threads = 1})
        .scratch_bytes;
  };
  EXPECT_GT(scratch(size_t{1} << 40), uint64_t{1} << 50);  // more than any machine can map
}

TEST(SomeLayers, ComputeWhatTheyDoInTheWholeModel) {
  const BoundModel bound = test::tiny_model(TinyKind::kMoe, /*mtp=*/true);
  const std::vector<Row> rows = asking_rows(random_tokens(3, 1), 0);
  Logits stream;  // the embedding, and then two entries for each layer
  Model whole(bound, make_cpu_backend({.threads = 1}));
  whole.set_probe([&](PassStage, std::span<float> x) { stream.emplace_back(x.begin(), x.end()); });
  Sequence first, second;
  const Logits expected = forward(whole, {{&first, rows}});

  Model last_two(bound, make_cpu_backend({.threads = 1}), {.layers = {2, 3}});
  last_two.set_probe([&](PassStage stage, std::span<float> x) {
    if (stage == PassStage::kInput) std::ranges::copy(stream.at(4), x.begin());
  });
  EXPECT_EQ(forward(last_two, {{&second, rows}}), expected);
  EXPECT_LT(last_two.costs().weight_bytes, whole.costs().weight_bytes);
}

}  // namespace
}  // namespace quoll
