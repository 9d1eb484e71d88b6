// What Quoll makes of a Mac's figures, on any system.
#include <gtest/gtest.h>

#include <map>
#include <string>

#include "base/available_cores.h"
#include "base/available_memory.h"

namespace quoll {
namespace {

struct Level {
  std::string name;
  int cores;
};

size_t cores_of_a_mac(const std::vector<Level>& levels, int physical) {
  std::map<std::string, int> numbers{{"hw.nperflevels", levels.size()}, {"hw.physicalcpu", physical}};
  std::map<std::string, std::string> texts;
  for (size_t i = 0; i < levels.size(); ++i) {
    numbers["hw.perflevel" + std::to_string(i) + ".physicalcpu"] = levels[i].cores;
    texts["hw.perflevel" + std::to_string(i) + ".name"] = levels[i].name;
  }
  return mac_cores({.number = [&](const std::string& name) { return numbers[name]; },
                    .text = [&](const std::string& name) { return texts[name]; }});
}

TEST(MacCores, AreAllButTheEfficiencyCores) {
  EXPECT_EQ(cores_of_a_mac({{"Performance", 8}, {"Efficiency", 4}}, 12), 8U);
  EXPECT_EQ(cores_of_a_mac({{"Super", 4}, {"Efficiency", 6}}, 10), 4U);
  EXPECT_EQ(cores_of_a_mac({{"Super", 6}, {"Performance", 12}}, 18), 18U);
  EXPECT_EQ(cores_of_a_mac({{"Super", 2}, {"Performance", 4}, {"Efficiency", 6}}, 12), 6U);
}

TEST(MacCores, AreTheFirstLevelWhereLevelsHaveNoNames) {
  EXPECT_EQ(cores_of_a_mac({{"", 4}, {"", 4}}, 8), 4U);
}

TEST(MacCores, AreThePhysicalCoresWhereThereAreNoLevels) {
  EXPECT_EQ(cores_of_a_mac({}, 6), 6U);
  EXPECT_EQ(cores_of_a_mac({}, 0), 1U);
}

constexpr uint64_t kGibibyte = uint64_t{1} << 30;
constexpr uint64_t kMacPage = 16384;

MacPages gibibytes(uint64_t wired, uint64_t compressor, uint64_t anonymous, uint64_t purgeable) {
  constexpr uint64_t kPages = kGibibyte / kMacPage;
  return {kMacPage, wired * kPages, compressor * kPages, anonymous * kPages, purgeable * kPages};
}

TEST(MacMemory, IdleIsWhatNeitherTheSystemNorOtherProgramsHold) {
  EXPECT_EQ(mac_memory(32 * kGibibyte, gibibytes(3, 2, 9, 1), 0).idle, 19 * kGibibyte);
}

TEST(MacMemory, WhatThisProcessHoldsIsStillItsToPlanWith) {
  EXPECT_EQ(mac_memory(32 * kGibibyte, gibibytes(3, 2, 9 + 5, 1), 5 * kGibibyte).idle, 19 * kGibibyte);
}

TEST(MacMemory, OtherProgramsDoNotLowerWhatAnExplicitContextMayTake) {
  const MachineMemory busy = mac_memory(32 * kGibibyte, gibibytes(4, 8, 16, 0), 0);
  EXPECT_EQ(busy.total, 32 * kGibibyte);
  EXPECT_EQ(busy.available, 28 * kGibibyte);
  EXPECT_EQ(busy.idle, 4 * kGibibyte);
}

// The counts are not read at one instant, and a footprint counts compressed pages at their full size.
TEST(MacMemory, IdleStaysWithinRamWhenTheCountsDisagree) {
  EXPECT_EQ(mac_memory(8 * kGibibyte, gibibytes(4, 4, 4, 0), 0).idle, 0U);
  EXPECT_EQ(mac_memory(8 * kGibibyte, gibibytes(1, 1, 1, 0), 6 * kGibibyte).idle, 8 * kGibibyte);
  EXPECT_EQ(mac_memory(8 * kGibibyte, gibibytes(1, 0, 1, 2), 0).idle, 7 * kGibibyte);
}

}  // namespace
}  // namespace quoll
