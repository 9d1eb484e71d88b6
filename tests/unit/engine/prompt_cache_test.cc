// The scheduler and both tiers of the cache, over real tiny models.
#include "engine/cache/prompt_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <random>

#include "backend/cpu/cpu_backend.h"
#include "base/out_of_memory.h"
#include "base/units.h"
#include "engine/cache/disk_cache.h"
#include "engine/scheduler.h"
#include "support/byte_tokenizer.h"
#include "support/tiny_model.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using test::TinyKind;
using Tokens = std::vector<Token>;

Tokens operator+(Tokens a, const Tokens& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Tokens first(const Tokens& tokens, size_t count) { return {tokens.data(), tokens.data() + count}; }

struct Reply {
  Tokens tokens;
  std::vector<float> logprobs;  // of the whole vocabulary, at each step
  size_t cached = 0;
};

Reply read(const std::shared_ptr<Channel>& channel) {
  Reply reply;
  for (Update update; !update.stop; reply.cached = update.usage.cached_tokens) {
    update = channel->receive(120s).value();
    for (const GeneratedToken& token : update.tokens) {
      reply.tokens.push_back(token.token);
      for (const Candidate& candidate : token.top) reply.logprobs.push_back(candidate.logprob);
    }
  }
  return reply;
}

struct Settings {
  size_t parallel = 3;
  size_t pages = 16;
  uint64_t cache_bytes = uint64_t{64} << 20;
  size_t snapshots = 256;
  fs::path folder;
  uint64_t disk_bytes = uint64_t{1} << 30;
  KvType kv_type = KvType::kF16;
  bool shares_pages = true;
};

// An engine but for the text. Its limit on memory is the least that the memory plan allows.
class Rig {
 public:
  Rig(const Checkpoint& checkpoint, const Settings& settings = {})
      : model_(checkpoint, make_cpu_backend({.threads = 1}), {.kv_type = settings.kv_type, .max_rows = 96}),
        limit_((settings.pages + 2) * BufferPool::footprint(model_.costs().kv_bytes_per_token * kPageTokens) +
               (settings.parallel + 2) * BufferPool::footprint(model_.costs().recurrent_bytes) +
               settings.parallel * BufferPool::footprint(model_.costs().replay_bytes) + settings.cache_bytes),
        disk_(settings.folder.empty()
                  ? nullptr
                  : new DiskCache(settings.folder, settings.disk_bytes, model_key(checkpoint, model_))),
        cache_(model_, {limit_, settings.snapshots}, std::unique_ptr<DiskCache>(disk_)),
        scheduler_(std::bind_front(&Rig::forward, this), cache_,
                   {settings.parallel, 64, 96, 24, settings.pages, settings.shares_pages}) {}

  // As for a prompt without messages, if there are no checkpoints.
  std::shared_ptr<Channel> submit(const Tokens& prompt, size_t length = 3,
                                  CheckpointPositions checkpoints = {}, bool cached = true) {
    auto channel = std::make_shared<Channel>();
    const Request request{.prompt = prompt,
                          .sampling = {.temperature = 0},
                          .max_tokens = length,
                          .cache_prompt = cached,
                          .logprobs = test::kTinyVocabulary,
                          .cache_scope = scope};
    checkpoints.merge(find_checkpoints(prompt, rules_.tokenizer));
    scheduler_.submit(Job(request, channel, rules_), checkpoints);
    return channel;
  }

  Reply run(const Tokens& prompt, size_t length = 3, const CheckpointPositions& checkpoints = {}) {
    return read(submit(prompt, length, checkpoints));
  }
  Reply cold(const Tokens& prompt, size_t length = 3) { return read(submit(prompt, length, {}, false)); }

  // Waits until the requests so far have left their snapshots, and the disk has them.
  void settle() {
    cold({1}, 1);
    if (disk_ != nullptr) disk_->flush();
  }

  DiskCache& disk() { return *disk_; }
  EngineStatus status() const { return scheduler_.status(); }

  std::function<void(size_t layers_so_far)> before_layer;  // set it while the rig is idle
  std::function<void(const Segment&)> before_segment;      // likewise
  std::atomic<size_t> rows_computed = 0;
  std::string scope;  // of the requests from now on

 private:
  const Outputs& forward(std::span<const Segment> batch, const std::function<bool()>& cancel) {
    for (const Segment& segment : batch)
      if (before_segment) before_segment(segment);
    const Outputs& outputs = model_.forward(batch, [&] {
      if (before_layer) before_layer(layers_++);
      return cancel && cancel();
    });
    for (const Segment& segment : batch) rows_computed += segment.rows.size();
    EXPECT_LE(model_.buffers().held(), limit_);
    return outputs;
  }

  const ReplyRules rules_{test::byte_tokenizer(), test::kTinyVocabulary, size_t{1} << 20};
  Model model_;
  const uint64_t limit_;
  size_t layers_ = 0;
  DiskCache* disk_;
  PromptCache cache_;
  Scheduler scheduler_;
};

// Holds up the thread that reads a file into it, as a slow disk would.
class StalledBuffer : public Buffer {
 public:
  size_t size() const override { return 1; }
  void clear() override {}
  void copy_from(const Buffer&) override {}
  void read(size_t, std::span<uint8_t> out) const override { out[0] = 0; }
  void write(size_t, std::span<const uint8_t>) override {
    entered.set_value();
    released.get_future().wait();
  }

  std::promise<void> entered, released;
};

// Saves a snapshot of `stalled`, and reads it back as far as that lets it.
std::shared_ptr<const DiskRead> stall(DiskCache& disk, const std::shared_ptr<StalledBuffer>& stalled) {
  const Tokens tokens = {1};
  const auto snapshot = std::make_shared<Snapshot>(ScopedTokens{"stalled", tokens}, Sequence(1, {}, stalled),
                                                   Priority::kLatest);
  disk.save(snapshot);
  disk.flush();
  auto read = disk.read({"stalled", tokens}, snapshot->sequence, 0);
  stalled->entered.get_future().wait();
  return read;
}

class Caching : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  size_t below(size_t end) { return random_() % end; }

  Tokens text(size_t count) {
    Tokens tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(below(test::kTinyVocabulary));
    return tokens;
  }

  std::vector<fs::path> files(std::string_view ending = "") const {
    std::vector<fs::path> paths;
    for (const auto& entry : fs::directory_iterator(folder_))
      if (entry.path().string().ends_with(ending)) paths.push_back(entry.path());
    return paths;
  }

  Reply run_and_stop(const Tokens& prompt, Settings settings = {}) {
    settings.folder = folder_;
    return Rig(hybrid_, settings).run(prompt);
  }

  std::mt19937 random_{1};
  const Checkpoint hybrid_ = test::tiny_checkpoint(TinyKind::kMoe);
  const fs::path folder_ = fs::temp_directory_path() / fmt::format("quoll-cache-test-{}", ::getpid());
};

class EveryKind : public Caching, public testing::WithParamInterface<std::tuple<TinyKind, unsigned>> {};

// Prompts repeat, extend and edit each other, several at a time, and some clients leave. The seed also
// decides whether memory is scarce. The server restarts half way.
TEST_P(EveryKind, CachedEqualsCold) {
  const auto [kind, seed] = GetParam();
  random_.seed(seed);
  const Checkpoint checkpoint = test::tiny_checkpoint(kind);
  const Settings settings =
      seed % 2 == 0 ? Settings{.folder = folder_} : Settings{.pages = 4, .cache_bytes = 0, .folder = folder_};
  Rig reference(checkpoint);
  std::optional<Rig> rig;
  std::vector<Tokens> history = {text(240)};
  size_t cached = 0;
  for (size_t round = 0; round < 8; ++round) {
    if (round % 4 == 0) rig.emplace(checkpoint, settings);
    std::vector<std::tuple<Tokens, size_t, std::shared_ptr<Channel>>> requests;
    for (size_t count = 1 + below(4); count > 0; --count) {
      const Tokens& earlier = history[below(history.size())];
      Tokens prompt = below(3) == 0 ? first(earlier, 1 + below(earlier.size())) : earlier;
      if (below(4) > 0) prompt = prompt + text(below(2) == 0 ? 1 + below(20) : below(150));
      prompt.resize(std::min<size_t>(prompt.size(), 600));
      CheckpointPositions checkpoints;
      while (below(3) > 0 && prompt.size() > 1)
        checkpoints[1 + below(prompt.size() - 1)] = Priority(below(4));
      const size_t length = 1 + below(24);
      if (below(4) == 0) rig->submit(prompt + text(100), 100, checkpoints)->cancel();
      requests.emplace_back(prompt, length, rig->submit(prompt, length, checkpoints));
    }
    for (const auto& [prompt, length, channel] : requests) {
      const Reply warm = read(channel);
      ASSERT_TRUE(warm.logprobs == reference.cold(prompt, length).logprobs) << "round " << round;
      cached += warm.cached;
      history.push_back(prompt);
      history.push_back(prompt + warm.tokens);
    }
  }
  EXPECT_GT(cached, 200U);
}

INSTANTIATE_TEST_SUITE_P(Caching, EveryKind,
                         testing::Combine(testing::Values(TinyKind::kMoe, TinyKind::kDense, TinyKind::kPlain,
                                                          TinyKind::kQwen4),
                                          testing::Values(1U, 2U)));

TEST_F(Caching, APromptResumesAtItsLastTokenItsReplyOrACheckpoint) {
  Rig rig(hybrid_);
  const Tokens prompt = text(200);
  const Reply reply = rig.run(prompt, 3, {{50, Priority::kAnchor}, {195, Priority::kLatest}});
  EXPECT_EQ(rig.run(prompt).cached, 199U);
  EXPECT_EQ(rig.run(prompt + reply.tokens + text(5)).cached, 202U);
  EXPECT_EQ(rig.run(first(prompt, 197) + text(9)).cached, 195U);
  EXPECT_EQ(rig.run(first(prompt, 70) + text(9)).cached, 50U);
}

TEST_F(Caching, CheckpointsNearTheEndOfAChunkCostNoPass) {
  Rig rig(hybrid_);
  rig.run(text(90), 1, {{80, Priority::kAnchor}, {85, Priority::kLatest}});
  EXPECT_EQ(rig.status().counters.forward_passes, 1U);
}

TEST_F(Caching, WherePromptsHavePartedTheNextOneResumes) {
  Rig rig(hybrid_);
  const Tokens shared = text(100);
  rig.run(shared + Tokens(30, 1));
  EXPECT_EQ(rig.run(shared + Tokens(30, 2)).cached, 0U);
  EXPECT_EQ(rig.run(shared + Tokens(30, 3)).cached, 100U);
}

TEST_F(Caching, ABusyConversationDoesNotEvictAnIdleOne) {
  Rig rig(hybrid_, {.snapshots = 12});
  const Tokens idle = text(40);
  rig.run(idle);
  Tokens busy = text(10);
  for (int turn = 0; turn < 30; ++turn) busy = busy + rig.run(busy).tokens + text(4);
  EXPECT_EQ(rig.run(idle).cached, 39U);
  EXPECT_LE(rig.status().cache.memory_snapshots, 12U);
}

// Each turn leaves five snapshots, and the next needs the one before the reply, which comes back changed.
TEST_F(Caching, ConversationsThatTakeTurnsLoseTheirLatestSnapshotsLast) {
  Rig rig(hybrid_, {.snapshots = 24});
  std::vector<Tokens> conversations(12);
  for (size_t turn = 0; turn < 3; ++turn) {
    for (Tokens& prompt : conversations) {
      const size_t before = prompt.size();
      prompt = prompt + text(turn == 0 ? 24 : 12);
      const size_t end = prompt.size();
      const CheckpointPositions checkpoints = {
          {end - 8, Priority::kBranch}, {end - 2, Priority::kLatest}, {end - 1, Priority::kLow}};
      EXPECT_GE(rig.run(prompt, 3, checkpoints).cached + 2, before) << turn;
    }
  }
}

TEST_F(Caching, ShortRequestsDoNotEvictALongPromptFromMemory) {
  for (const size_t shared_length : {size_t{0}, size_t{300}}) {
    Rig rig(hybrid_, {.snapshots = 6});
    const Tokens prompt = text(300), shared = text(shared_length);
    rig.run(prompt);
    for (int i = 0; i < 30; ++i) rig.run(shared + text(8), 1, {{shared_length, Priority::kAnchor}});
    EXPECT_EQ(rig.run(prompt).cached, 299U) << shared_length;
  }
}

TEST_F(Caching, ALongerPromptThatIsNeverUsedAgainGivesWayInTheEnd) {
  Rig rig(hybrid_, {.snapshots = 3});
  const Tokens prompt = text(40);
  rig.run(prompt);
  for (int i = 0; i < 30; ++i) rig.run(text(20), 1);
  EXPECT_EQ(rig.run(prompt).cached, 0U);
}

TEST_F(Caching, RequestsWithTheSameStartRunTogetherInTheContextOfOneUnlessEachNeedsACopy) {
  const Tokens shared = text(2 * kPageTokens + 5);
  for (const bool shares_pages : {true, false}) {
    Rig rig(hybrid_, {.pages = 5, .cache_bytes = 0, .shares_pages = shares_pages});
    std::promise<void> submitted;
    rig.before_layer = [go = submitted.get_future().share()](size_t) { go.wait(); };
    std::vector<std::shared_ptr<Channel>> channels;
    for (Token own = 0; own < 3; ++own)
      channels.push_back(rig.submit(shared + Tokens(4, own), 20, {{shared.size(), Priority::kAnchor}}));
    submitted.set_value();
    std::vector<Reply> replies;
    for (const auto& channel : channels) replies.push_back(read(channel));
    EXPECT_EQ(rig.status().counters.forward_passes < 30, shares_pages);
    EXPECT_EQ(rig.status().counters.preemptions, 0U);
    EXPECT_TRUE(replies[2].logprobs == rig.cold(shared + Tokens(4, 2), 20).logprobs);
  }
}

TEST_F(Caching, RequestsThatArriveTogetherComputeTheirSharedPrefixOnce) {
  Rig rig(hybrid_);
  std::promise<void> submitted;
  rig.before_layer = [go = submitted.get_future().share()](size_t) { go.wait(); };
  const Tokens shared = text(500);
  const auto one = rig.submit(shared + Tokens(20, 1), 1), other = rig.submit(shared + Tokens(20, 2), 1);
  submitted.set_value();
  EXPECT_EQ(read(one).cached + read(other).cached, 500U);
  EXPECT_EQ(rig.rows_computed, 540U);
}

TEST_F(Caching, ARequestDoesNotFollowARunningPromptOfAnotherScope) {
  Rig rig(hybrid_);
  std::promise<void> submitted;
  rig.before_layer = [go = submitted.get_future().share()](size_t) { go.wait(); };
  const Tokens prompt = text(500);
  const auto one = rig.submit(prompt, 1);
  rig.scope = "other";
  const auto other = rig.submit(prompt, 1);
  submitted.set_value();
  EXPECT_EQ(read(one).cached + read(other).cached, 0U);
  EXPECT_GT(rig.status().counters.batched_requests, rig.status().counters.forward_passes);  // it did not wait
}

TEST_F(Caching, NoSnapshotIsTakenWhereAPromptPartsFromOneOfAnotherScope) {
  Rig rig(hybrid_);
  const Tokens shared = text(100);
  rig.run(shared + Tokens(30, 1));
  rig.scope = "other";
  rig.run(shared + Tokens(30, 2));
  EXPECT_EQ(rig.run(shared + Tokens(30, 3)).cached, 0U);
}

TEST_F(Caching, RepliesThatOutgrowTheContextTakeTurnsAndDoNotChange) {
  Rig rig(hybrid_, {.pages = 2, .cache_bytes = 0});
  std::promise<void> submitted;
  rig.before_layer = [go = submitted.get_future().share()](size_t) { go.wait(); };
  const Tokens a = text(230), b = text(230);
  const auto one = rig.submit(a, 60), other = rig.submit(b, 60);
  submitted.set_value();
  const Reply reply_a = read(one), reply_b = read(other);
  EXPECT_EQ(rig.status().counters.preemptions, 1U);
  EXPECT_TRUE(reply_a.logprobs == rig.cold(a, 60).logprobs);
  EXPECT_TRUE(reply_b.logprobs == rig.cold(b, 60).logprobs);
}

TEST_F(Caching, AClientThatLeavesStopsThePassAtTheNextLayerAndItsRetryResumes) {
  constexpr size_t kLayers = 4, kLeavesAt = 2 * kLayers + 1;  // inside the third chunk
  Rig rig(hybrid_);
  std::promise<std::shared_ptr<Channel>> client;
  std::promise<void> left;
  std::atomic<size_t> layers = 0;
  rig.before_layer = [&](size_t layer) {
    layers = layer;
    if (layer != kLeavesAt) return;
    client.get_future().get()->cancel();
    left.set_value();
  };
  const Tokens prompt = text(400);
  client.set_value(rig.submit(prompt));
  left.get_future().wait();
  rig.cold({1}, 1);
  EXPECT_EQ(layers, kLeavesAt + kLayers);

  const Reply retry = rig.run(prompt);
  EXPECT_EQ(retry.cached, 2 * 96U);
  EXPECT_TRUE(retry.logprobs == rig.cold(prompt).logprobs);
}

TEST_F(Caching, HealthFailsOnlyWhileNoPassCanRun) {
  Rig rig(hybrid_);
  std::atomic<int> failures = 1;
  rig.before_layer = [&](size_t) {
    if (failures-- > 0) throw std::bad_alloc();
  };
  EXPECT_THROW(rig.run(text(5)), std::bad_alloc);
  EXPECT_EQ(rig.status().fault, "");
  failures = 1000;
  EXPECT_THROW(rig.run(text(5)), std::bad_alloc);
  EXPECT_NE(rig.status().fault, "");
  failures = 0;
  EXPECT_EQ(rig.run(text(5)).tokens.size(), 3U);
  EXPECT_EQ(rig.status().fault, "");
  EXPECT_EQ(rig.status().counters.failed_requests, 2U);
}

TEST_F(Caching, AFailedPassEmptiesTheCacheOnlyForLackOfMemory) {
  const auto cached_after = [&](const auto& failure) {
    Rig rig(hybrid_);
    rig.before_segment = [&](const Segment& segment) {
      if (segment.rows.size() == 7) throw failure;
    };
    const Tokens prompt = text(40);
    rig.run(prompt);
    EXPECT_ANY_THROW(rig.run(text(7)));
    return rig.run(prompt).cached;
  };
  EXPECT_EQ(cached_after(Error(Code::kSystem, "The GPU failed.")), 39U);
  EXPECT_EQ(cached_after(OutOfMemory(Code::kSystem, "The GPU has no room.")), 0U);
  EXPECT_EQ(cached_after(std::bad_alloc()), 0U);
}

TEST_F(Caching, TheRequestsOfAPassThatFailsHalfWayResumeFromTheCacheAndDoNotChange) {
  constexpr size_t kLayers = 4;
  Rig rig(hybrid_);
  std::promise<void> submitted;
  rig.before_layer = [go = submitted.get_future().share()](size_t layer) {
    go.wait();
    if (layer == 5 * kLayers + 2) throw Error(Code::kSystem, "The GPU failed.");
  };
  const Tokens a = text(40), b = text(40);
  const auto one = rig.submit(a, 12), other = rig.submit(b, 12);
  submitted.set_value();
  const Reply reply_a = read(one), reply_b = read(other);
  EXPECT_LT(rig.rows_computed, 2 * (40 + 12) + 20U);
  EXPECT_TRUE(reply_a.logprobs == rig.cold(a, 12).logprobs);
  EXPECT_TRUE(reply_b.logprobs == rig.cold(b, 12).logprobs);
}

TEST_F(Caching, DroppingAReadDoesNotWaitForTheDisk) {
  const auto stalled = std::make_shared<StalledBuffer>();
  {
    DiskCache disk(folder_, 1000, {});
    stall(disk, stalled).reset();
    EXPECT_TRUE(disk.is_busy());
    stalled->released.set_value();
  }
  EXPECT_EQ(stalled.use_count(), 1);
}

TEST_F(Caching, OnlyTheRequestThatLacksBuffersWaitsForTheDiskToReleaseThem) {
  Rig rig(hybrid_, {.folder = folder_});
  std::atomic<bool> lacks = true;
  rig.before_segment = [&](const Segment& segment) {
    if (lacks && segment.rows.size() == 7) throw BuffersInUse(Code::kSystem, "All are in use.");
  };
  const Tokens prompt = text(7);
  EXPECT_THROW(rig.cold(prompt), BuffersInUse);  // with an idle disk, none will come back

  const auto stalled = std::make_shared<StalledBuffer>();
  stall(rig.disk(), stalled);
  const auto deferred = rig.submit(prompt, 3, {}, /*cached=*/false);
  EXPECT_EQ(rig.cold(text(20), 8).tokens.size(), 8U);
  lacks = false;
  stalled->released.set_value();
  EXPECT_TRUE(read(deferred).logprobs == rig.cold(prompt).logprobs);
}

TEST_F(Caching, ALongerConversationWritesOnlyItsNewPages) {
  const Tokens prompt = text(300);
  run_and_stop(prompt);
  const fs::path page = files(".page").at(0), link = folder_ / "link";
  fs::create_hard_link(page, link);
  EXPECT_EQ(run_and_stop(prompt + text(300)).cached, 299U);
  EXPECT_EQ(files(".page").size(), 2U);
  EXPECT_TRUE(fs::equivalent(page, link));
}

TEST_F(Caching, AnyDamageToAFileIsFoundAndTheFileIsWrittenAgain) {
  const Tokens prompt = text(270);
  const Reply cold = run_and_stop(prompt);
  const auto flip = [](const fs::path& path, uint64_t offset) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(static_cast<std::streamoff>(offset)).get();
    file.seekp(static_cast<std::streamoff>(offset)).put(static_cast<char>(byte ^ 1));
  };
  const std::function<void(const fs::path&)> harms[] = {
      [&](const fs::path& path) { flip(path, 12); },  // the version of the arithmetic
      [&](const fs::path& path) { flip(path, 50); },  // the size
      [&](const fs::path& path) { flip(path, fs::file_size(path) / 2); },
      [&](const fs::path& path) { fs::resize_file(path, fs::file_size(path) - 1); },
      [&](const fs::path& path) { fs::resize_file(path, 0); },
      [&](const fs::path& path) { fs::remove(path); },
      [&](const fs::path& path) {
        fs::copy(files("-272.state").at(0), path, fs::copy_options::overwrite_existing);
      },
  };
  for (const auto& harm : harms) {
    for (const char* ending : {".page", "-269.state"}) {
      harm(files(ending).at(0));
      const Reply reply = run_and_stop(prompt);
      EXPECT_EQ(reply.cached, 0U) << ending << " " << &harm - harms;
      EXPECT_TRUE(reply.logprobs == cold.logprobs);
    }
  }
  const Reply warm = run_and_stop(prompt);
  EXPECT_EQ(warm.cached, 269U);
  EXPECT_TRUE(warm.logprobs == cold.logprobs);
}

TEST_F(Caching, AModelWithoutAStateResumesFromPagesAlone) {
  const Checkpoint plain = test::tiny_checkpoint(TinyKind::kPlain);
  const Tokens opening = text(2 * kPageTokens + 20), prompt = opening + text(30);
  Rig(plain, {.folder = folder_}).run(opening + text(30));
  Rig rig(plain, {.folder = folder_});
  const Reply warm = rig.run(prompt);
  EXPECT_EQ(warm.cached, 2 * kPageTokens);
  EXPECT_TRUE(warm.logprobs == rig.cold(prompt).logprobs);
}

TEST_F(Caching, AnotherKvTypeHasEntriesOfItsOwn) {
  const Tokens prompt = text(40);
  run_and_stop(prompt);
  EXPECT_EQ(run_and_stop(prompt, {.kv_type = KvType::kBF16}).cached, 0U);
  EXPECT_EQ(run_and_stop(prompt).cached, 39U);
}

TEST_F(Caching, TheDiskKeepsToItsLimitAndDropsTheLeastRecentlyUsed) {
  const auto size = [&] {
    uint64_t bytes = 0;
    for (const fs::path& path : files()) bytes += fs::file_size(path);
    return bytes;
  };
  const Tokens used = text(260), unused = text(260);
  run_and_stop(used);
  const Settings small{.disk_bytes = size() * 5 / 2};
  run_and_stop(unused, small);
  for (int i = 0; i < 2; ++i) {
    EXPECT_EQ(run_and_stop(used, small).cached, 259U);
    run_and_stop(text(260), small);
    EXPECT_LE(size(), small.disk_bytes);
  }
  EXPECT_EQ(run_and_stop(unused, small).cached, 0U);
}

TEST_F(Caching, ShortRequestsDoNotEvictALongPromptFromDisk) {
  const Tokens prompt = text(600);
  run_and_stop(prompt);
  uint64_t bytes = 0;
  for (const fs::path& path : files()) bytes += fs::file_size(path);
  {
    Rig rig(hybrid_, {.folder = folder_, .disk_bytes = bytes * 3 / 2});
    for (int i = 0; i < 20; ++i) rig.run(text(3), 1);
    rig.settle();
    EXPECT_EQ(rig.status().cache.disk_writes, 40U);
  }
  EXPECT_LT(files().size(), 20U);
  EXPECT_EQ(run_and_stop(prompt).cached, 599U);
}

TEST_F(Caching, WhatMemoryHasEvictedComesBackFromDisk) {
  Rig rig(hybrid_, {.snapshots = 2, .folder = folder_});
  const Tokens prompt = text(300);
  const Reply cold = rig.run(prompt);
  rig.settle();
  rig.run(text(20));
  rig.settle();
  const Reply warm = rig.run(prompt);
  EXPECT_EQ(warm.cached, 299U);
  EXPECT_TRUE(warm.logprobs == cold.logprobs);
  EXPECT_EQ(rig.status().cache.disk_reads, 1U);
}

}  // namespace
}  // namespace quoll
