#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <numeric>

#include "base/available_cores.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;

// A made-up /sys and /proc.
class Cores : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void put(const std::string& name, const std::string& text) const {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text << '\n';
  }

  // Adds cores whose hardware threads have neighbouring numbers.
  void add(size_t cores, size_t threads, size_t capacity = 0) {
    for (size_t core = 0; core < cores; ++core, cpus_ += threads) {
      for (size_t cpu = cpus_; cpu < cpus_ + threads; ++cpu) {
        const std::string folder = fmt::format("sys/devices/system/cpu/cpu{}/", cpu);
        put(folder + "topology/thread_siblings_list", fmt::format("{}-{}", cpus_, cpus_ + threads - 1));
        if (capacity > 0) put(folder + "cpu_capacity", std::to_string(capacity));
      }
    }
  }

  size_t usable_of(const std::vector<size_t>& allowed) const { return linux_cores(root_, allowed); }

  size_t usable() const {
    std::vector<size_t> all(cpus_);
    std::iota(all.begin(), all.end(), 0);
    return usable_of(all);
  }

 private:
  const fs::path root_ = fs::temp_directory_path() / fmt::format("quoll-cores-{}", ::getpid());
  size_t cpus_ = 0;
};

TEST_F(Cores, AreTheAllowedCpusWhereTheSystemSaysNothing) { EXPECT_EQ(usable_of({0, 1, 5}), 3U); }

TEST_F(Cores, CountOnceForAllTheirHardwareThreads) {
  add(8, 2);
  EXPECT_EQ(usable(), 8U);
  EXPECT_EQ(usable_of({0, 1, 2}), 2U);
}

TEST_F(Cores, LeaveOutIntelsEfficiencyCoresUnlessThereIsNoOther) {
  add(6, 2);
  add(8, 1);
  put("sys/devices/cpu_core/cpus", "0-11");
  EXPECT_EQ(usable(), 6U);
  EXPECT_EQ(usable_of({12, 13, 14}), 3U);
  put("sys/devices/cpu_core/cpus", "0-3,12,18-19");
  EXPECT_EQ(usable(), 5U);
}

TEST_F(Cores, LeaveOutArmsLittleCoresButNotTheMiddleOnes) {
  add(4, 1, 530);
  add(3, 1, 855);
  add(1, 1, 1024);
  EXPECT_EQ(usable(), 4U);
  EXPECT_EQ(usable_of({0, 1, 2}), 3U);
}

TEST_F(Cores, KeepWithinTheTightestQuotaOfNestedGroups) {
  add(16, 1);
  put("proc/self/cgroup", "0::/pods/one/app");
  put("sys/fs/cgroup/pods/one/app/cpu.max", "max 100000");
  EXPECT_EQ(usable(), 16U);
  put("sys/fs/cgroup/pods/cpu.max", "800000 100000");
  EXPECT_EQ(usable(), 8U);
  put("sys/fs/cgroup/pods/one/cpu.max", "175000 50000");
  EXPECT_EQ(usable(), 3U);
  put("sys/fs/cgroup/cpu.max", "20000 100000");
  EXPECT_EQ(usable(), 1U);
}

TEST_F(Cores, KeepWithinAQuotaOfVersionOne) {
  add(16, 1);
  put("proc/self/cgroup", "5:cpuset:/other\n4:cpuacct,cpu:/docker/abc\n0::/");
  for (const std::string group : {"", "docker/abc/"}) {
    put("sys/fs/cgroup/cpu/" + group + "cpu.cfs_quota_us", "-1");
    put("sys/fs/cgroup/cpu/" + group + "cpu.cfs_period_us", "100000");
  }
  EXPECT_EQ(usable(), 16U);
  put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "600000");  // as seen from inside a container
  EXPECT_EQ(usable(), 6U);
  put("sys/fs/cgroup/cpu/docker/abc/cpu.cfs_quota_us", "400000");
  EXPECT_EQ(usable(), 4U);
}

}  // namespace
}  // namespace quoll
