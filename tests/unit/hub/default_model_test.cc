// The parts of the choice that depend on the machine's memory. tests/e2e covers the others.
#include "hub/default_model.h"

#include <gmock/gmock.h>
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace quoll {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr uint64_t kGiB = uint64_t{1} << 30;

class DefaultModel : public testing::Test {
 protected:
  void SetUp() override {
    spdlog::set_default_logger(
        std::make_shared<spdlog::logger>("test", std::make_shared<spdlog::sinks::ostream_sink_st>(log_)));
    add("Qwen--Qwen3.5-0.8B", "small-Q8_0.gguf", 1);
  }

  void TearDown() override {
    spdlog::set_default_logger(original_logger_);
    fs::remove_all(cache_);
  }

  // A sparse file, which takes no room.
  void add(const std::string& repository, const std::string& file, uint64_t bytes) {
    const fs::path snapshot = cache_ / ("models--" + repository) / "snapshots" / "0";
    fs::create_directories(snapshot);
    std::ofstream(snapshot / file).close();
    fs::resize_file(snapshot / file, bytes);
  }

  std::string choose(uint64_t memory) {
    log_.str("");
    return choose_default_model({.cache = cache_, .offline = true},
                                {.memory = memory, .check = [](const fs::path&) {}})
        .path.filename();
  }

  const fs::path cache_ = fs::temp_directory_path() / fmt::format("quoll-hub-test-{}", ::getpid());
  const std::shared_ptr<spdlog::logger> original_logger_ = spdlog::default_logger();
  std::ostringstream log_;
};

TEST_F(DefaultModel, TheRecommendedQuantFollowsTheMemory) {
  const std::pair<uint64_t, std::string> cases[] = {{128, "UD-Q4_K_XL"}, {32, "UD-Q4_K_XL"},
                                                    {24, "UD-IQ4_XS"},   {18, "UD-IQ3_XXS"},
                                                    {16, "UD-Q2_K_XL"},  {8, "UD-Q2_K_XL"}};
  for (const auto& [gibibytes, quant] : cases) {
    choose(gibibytes * kGiB);
    EXPECT_THAT(log_.str(), HasSubstr("quoll -hf unsloth/Qwen3.6-35B-A3B-MTP-GGUF:" + quant));
  }
}

TEST_F(DefaultModel, ASmallMachineIsToldWhatThe35BNeeds) {
  EXPECT_EQ(choose(4 * kGiB), "small-Q8_0.gguf");
  EXPECT_THAT(log_.str(), HasSubstr("from 7.0 GB of memory, and this machine has 4.3 GB"));
}

TEST_F(DefaultModel, OfSeveralCachedQuantsTheLargestThatSuitsIsTaken) {
  add("a--Qwen3.6-35B-A3B-GGUF", "m-Q8_0.gguf", 36'900'000'000);
  add("b--Qwen3.6-35B-A3B-GGUF", "m-Q4_K_M.gguf", 22'100'000'000);
  add("b--Qwen3.6-35B-A3B-GGUF", "m-IQ3_XXS.gguf", 13'300'000'000);
  EXPECT_EQ(choose(64 * kGiB), "m-Q8_0.gguf");
  EXPECT_EQ(choose(32 * kGiB), "m-Q4_K_M.gguf");
  EXPECT_EQ(choose(24 * kGiB), "m-IQ3_XXS.gguf");
  EXPECT_EQ(choose(16 * kGiB), "m-IQ3_XXS.gguf");  // tight, but the user has it already
  EXPECT_EQ(choose(8 * kGiB), "m-IQ3_XXS.gguf");   // with experts on disk
}

}  // namespace
}  // namespace quoll
