// How much is drafted, on a machine whose clock moves only by what the test says each piece of work costs.
#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>

#include "engine/speculation/speculator.h"
#include "support/byte_tokenizer.h"

namespace quoll {
namespace {

// Costs are in plain steps.
struct World {
  std::function<double(size_t position)> acceptance;
  double row = 0.23;    // of a draft that is checked
  double round = 0.1;   // of the drafter
  double follow = 0;    // of each token that the drafter has missed
  double noise = 0.1;   // each time is off by up to this share
  double slowdown = 1;  // of the machine, from the first token to the last
  size_t requests = 1;
  size_t tokens = 512;
};

std::function<double(size_t)> always(double share) {
  return [share](size_t) { return share; };
}

// The model counts upwards, and the drafter knows that some of the time.
class Simulation {
 public:
  explicit Simulation(World world, unsigned seed) : world_(std::move(world)), random_(seed) {}

  // Compared with no speculation.
  double speed() {
    Speculator speculator({.lookups = {}}, std::make_unique<Guesser>(*this), rules_, world_.requests,
                          [this] { return now_; });
    std::deque<Job> all;
    std::vector<Job*> jobs;
    for (size_t i = 0; i < world_.requests; ++i) {
      Job& job = all.emplace_back(Request{.prompt = {0}, .sampling = {.temperature = 0}},
                                  std::make_shared<Channel>(), rules_);
      speculator.start(job, {});
      advance(job, job.next_segment(1));
      jobs.push_back(&job);
    }
    size_t made = 0;
    while (made < world_.tokens * jobs.size()) {
      position_ = made / jobs.size();
      const auto drafts = speculator.propose(jobs, {.rows = 100, .new_pages = true});
      double cost = 1;
      made = 0;
      for (size_t i = 0; i < jobs.size(); ++i) {
        advance(*jobs[i], jobs[i]->segment_with(drafts[i]));
        cost += world_.row * static_cast<double>(drafts[i].size());
        made += jobs[i]->usage().generated_tokens - 1;
      }
      spend(cost);
      speculator.learn();
    }
    return static_cast<double>(made) / static_cast<double>(jobs.size()) / spent_;
  }

 private:
  struct Guesser : Drafter {
    explicit Guesser(Simulation& owner) : simulation(owner) {}

    size_t backlog(const Job& job) override { return job.computed() > seen + 16 ? job.computed() - seen : 0; }

    void catch_up(const Job& job, size_t most) override {
      const size_t count = std::min(backlog(job), most);
      simulation.spend(simulation.world_.follow * static_cast<double>(count));
      seen += count;
    }

    std::span<const Logits> draft_logits(std::span<const Draft> drafts) override {
      simulation.spend(simulation.world_.round);
      logits.clear();
      for (const Draft& draft : drafts) {
        const bool right = simulation.uniform() < simulation.world_.acceptance(simulation.position_);
        const Token last = (draft.tokens.empty() ? draft.job->tokens() : draft.tokens).back();
        logits.push_back(logits_after(last + (right ? 0 : 1)));
        seen = draft.job->computed();
      }
      return logits;
    }

    Simulation& simulation;
    size_t seen = 0;
    std::vector<Logits> logits;
  };

  static constexpr size_t kVocabulary = 8;

  static Logits logits_after(Token token) {
    static constexpr float kValues[2 * kVocabulary] = {0, 0, 0, 0, 0, 0, 0, 0, 9};
    return std::span(kValues).subspan(kVocabulary - (token + 1) % kVocabulary, kVocabulary);
  }

  static void advance(Job& job, const Segment& segment) {
    std::vector<Logits> logits;
    for (const Row& row : segment.rows) logits.push_back(logits_after(row.token));
    job.advance(logits);
  }

  double uniform() { return static_cast<double>(random_()) * 0x1p-32; }

  // Now and then the system takes the core away, which the clock shows and the score does not.
  void spend(double steps) {
    const double progress = static_cast<double>(position_) / static_cast<double>(world_.tokens);
    const double hiccup = uniform() < 0.02 ? 3 : 1;
    now_ += 0.05 * steps * hiccup * (1 + (world_.slowdown - 1) * progress) *
            (1 + world_.noise * (2 * uniform() - 1));
    spent_ += steps;
  }

  const World world_;
  const ReplyRules rules_{test::byte_tokenizer(), kVocabulary, 1 << 20};
  std::mt19937 random_;
  size_t position_ = 0;
  double now_ = 0, spent_ = 0;
};

struct Speeds {
  double least = 100, mean = 0;
};

Speeds speeds_in(const World& world) {
  constexpr unsigned kSeeds = 12;
  Speeds speeds;
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    const double speed = Simulation(world, seed).speed();
    speeds = {std::min(speeds.least, speed), speeds.mean + speed / kSeeds};
  }
  return speeds;
}

double speed_at_best_depth(const World& world) {
  double best = 1, tokens = 1, reach = 1;
  for (size_t depth = 1; depth <= SpeculationOptions().drafts.most; ++depth) {
    tokens += reach *= world.acceptance(0);
    const double cost = world.round + world.row * static_cast<double>(world.requests);
    best = std::max(best, tokens / (1 + static_cast<double>(depth) * cost));
  }
  return best;
}

TEST(Depth, ADrafterThatIsAlwaysWrongCostsUnderFivePercent) {
  for (const World& world : {World{always(0)}, World{always(0), 0.1, 0.02}, World{always(0), 0.3, 0.4, 0.08},
                             World{.acceptance = always(0), .slowdown = 2},
                             World{.acceptance = always(0), .row = 0.15, .requests = 4}})
    EXPECT_GT(speeds_in(world).least, 0.95) << world.row << ' ' << world.round;
}

TEST(Depth, HighAcceptanceIsNotEnoughWhereDraftsAreDear) {
  for (const World& world : {World{always(0.9), 1.1, 0.1}, World{always(0.9), 0.2, 1.2},
                             World{always(0.5), 0.6, 0.3}, World{always(0.6), 0.3, 0.5, 0.08}})
    EXPECT_GT(speeds_in(world).least, 0.95) << world.row << ' ' << world.round;
}

TEST(Depth, ComesCloseToTheBestFixedDepth) {
  for (const World& world :
       {World{always(0.9)}, World{always(0.6)}, World{always(0.4)}, World{always(0.85), 0.1, 0.4, 0.08},
        World{.acceptance = always(0.9), .slowdown = 2}, World{.acceptance = always(0.9), .slowdown = 0.5},
        World{.acceptance = always(0.8), .row = 0.12, .requests = 4}})
    EXPECT_GT(speeds_in(world).mean, 0.95 * speed_at_best_depth(world))
        << world.acceptance(0) << ' ' << world.row;
}

TEST(Depth, RisesAgainWhenTheTextBecomesEasyToGuess) {
  const World world{.acceptance = [](size_t position) { return position < 500 ? 0 : 0.9; }, .tokens = 2000};
  const double ideal = 2000 / (500 + 1500 / speed_at_best_depth({always(0.9)}));
  EXPECT_GT(speeds_in(world).least, 0.9 * ideal);
}

}  // namespace
}  // namespace quoll
