#include "backend/gpu/mirror.h"

#include <gtest/gtest.h>

#include <random>

namespace quoll {
namespace {

// Each buffer is one byte.
class Mirrors : public testing::Test {
 protected:
  static constexpr size_t kSlots = 24;

  std::shared_ptr<Buffer> make(uint8_t value) {
    auto buffer = std::make_shared<MirroredBuffer>(1, mutex);
    buffer->write(0, {&value, 1});
    return buffer;
  }

  static uint8_t value_of(const Buffer& buffer) {
    uint8_t value = 0;
    buffer.read(0, {&value, 1});
    return value;
  }

  void write_on_device(size_t slot, Buffer& buffer, uint8_t value) {
    mirror->will_write(slot, buffer);
    device[slot] = value;
  }

  std::shared_ptr<std::mutex> mutex = std::make_shared<std::mutex>();
  std::array<uint8_t, kSlots> device{};
  size_t moves = 0;
  std::unique_ptr<Mirror> mirror = std::make_unique<Mirror>(
      kSlots, [this](size_t slot, const uint8_t* byte) { device[slot] = *byte, ++moves; },
      [this](size_t slot, uint8_t* byte) { *byte = device[slot], ++moves; }, mutex);
};

TEST_F(Mirrors, SequencesThatGrowForkAndEndAlwaysSeeTheirOwnPages) {
  struct Sequence {
    std::vector<std::shared_ptr<Buffer>> pages;
    std::vector<uint8_t> values;
  };
  std::mt19937 random(1);
  std::vector<Sequence> all(8);
  for (size_t step = 0; step < 5000; ++step) {
    std::ranges::shuffle(all, random);
    if (random() % 8 == 0) all[0] = random() % 2 == 0 ? Sequence() : all[1];
    std::vector<Mirror::List> lists(1 + random() % 3);
    for (size_t i = 0; i < lists.size(); ++i) {
      auto& [pages, values] = all[i];
      if (pages.empty() || (pages.size() < kSlots / 3 && random() % 3 == 0)) {
        pages.push_back(make(0));
        values.push_back(0);
      } else if (pages.back().use_count() > 1) {
        const std::shared_ptr<Buffer> shared = std::exchange(pages.back(), make(0));
        pages.back()->copy_from(*shared);
      }
      for (const auto& page : pages) lists[i].push_back(page.get());
    }
    const std::vector<size_t> firsts = mirror->place_lists(lists);
    for (size_t i = 0; i < lists.size(); ++i) {
      std::vector<uint8_t>& values = all[i].values;
      ASSERT_TRUE(std::ranges::equal(values, std::span(device).subspan(firsts[i], values.size()))) << step;
      write_on_device(firsts[i] + values.size() - 1, *lists[i].back(),
                      values.back() = static_cast<uint8_t>(random()));
    }
    if (const Sequence& any = all.back(); !any.pages.empty())
      ASSERT_EQ(value_of(*any.pages.back()), any.values.back());
  }
}

TEST_F(Mirrors, DecodingMovesNothingButNewPages) {
  std::vector<std::shared_ptr<Buffer>> pages;
  std::vector<Mirror::List> lists(2);
  for (size_t step = 0; step < 50; ++step) {
    for (Mirror::List& list : lists)
      if (step % 10 == 0) list.push_back(pages.emplace_back(make(0)).get());
    const std::vector<size_t> firsts = mirror->place_lists(lists);
    for (size_t i = 0; i < lists.size(); ++i)
      write_on_device(firsts[i] + lists[i].size() - 1, *lists[i].back(), 1);
  }
  EXPECT_EQ(moves, pages.size());
}

TEST_F(Mirrors, TwoCopiesOfAStateGetTwoSlots) {
  const auto first = make(7), second = make(0);
  const size_t home = mirror->place_each(std::array{first.get()})[0];
  second->copy_from(*first);
  const std::vector<size_t> slots = mirror->place_each(std::array{second.get(), first.get()});
  EXPECT_EQ(slots[0], home);
  EXPECT_NE(slots[1], home);
  EXPECT_EQ(device[slots[1]], 7);
}

TEST_F(Mirrors, ABufferOutlivesItsDeviceWithWhatThatWrote) {
  const auto buffer = make(1);
  write_on_device(mirror->place_each(std::array{buffer.get()})[0], *buffer, 2);
  mirror.reset();
  EXPECT_EQ(value_of(*buffer), 2);
}

}  // namespace
}  // namespace quoll
