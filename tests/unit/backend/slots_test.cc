#include <gtest/gtest.h>

#include <random>

#include "backend/gpu/mirror.h"
#include "backend/gpu/unified.h"

namespace quoll {
namespace {

// Each buffer is one byte.
template <class Kind>
class SlotsOf : public testing::Test {
 protected:
  static constexpr size_t kSlots = 24;

  std::shared_ptr<Buffer> make(uint8_t value) {
    slots->compact();
    std::shared_ptr<Buffer> buffer = slots->allocate(1);
    EXPECT_EQ(value_of(*buffer), 0);
    if (value != 0) buffer->write(0, {&value, 1});
    return buffer;
  }

  static uint8_t value_of(const Buffer& buffer) {
    uint8_t value = 0;
    buffer.read(0, {&value, 1});
    return value;
  }

  void write_on_device(size_t slot, Buffer& buffer, uint8_t value) {
    slots->will_write(slot, buffer);
    device[slot] = value;
  }

  std::array<uint8_t, kSlots> device{};
  size_t moves = 0;
  std::unique_ptr<Kind> slots = std::make_unique<Kind>(
      kSlots,
      Transfers{[this](size_t slot, size_t, auto byte) { device[slot] = byte[0], ++moves; },
                [this](size_t slot, size_t, auto byte) { byte[0] = device[slot], ++moves; }},
      std::make_shared<std::mutex>());
};

using SlotKinds = testing::Types<Mirror, UnifiedSlots>;
TYPED_TEST_SUITE(SlotsOf, SlotKinds);

TYPED_TEST(SlotsOf, SequencesThatGrowForkAndEndAlwaysSeeTheirOwnPages) {
  constexpr bool kStoredOnce = std::is_same_v<TypeParam, UnifiedSlots>;
  struct Sequence {
    std::vector<std::shared_ptr<Buffer>> pages;
    std::vector<uint8_t> values;
  };
  std::mt19937 random(1);
  std::vector<Sequence> all(8);
  const auto unshare = [&](std::shared_ptr<Buffer>& page) {
    const std::shared_ptr<Buffer> shared = std::exchange(page, this->make(0));
    page->copy_from(*shared);
  };
  size_t most_outside = 0;
  for (size_t step = 0; step < 5000; ++step) {
    std::ranges::shuffle(all, random);
    if (random() % 8 == 0) all[0] = random() % 2 == 0 ? Sequence() : all[1];
    std::vector<Slots::List> lists(1 + random() % 3);
    std::set<Buffer*> named;
    for (size_t i = 0; i < lists.size(); ++i) {
      auto& [pages, values] = all[i];
      if (pages.empty() || (pages.size() < this->kSlots / 3 && random() % 3 == 0)) {
        pages.push_back(this->make(0));
        values.push_back(0);
      } else if (pages.back().use_count() > 1) {
        unshare(pages.back());
      }
      for (auto& page : pages) {
        if (!named.insert(page.get()).second && kStoredOnce) unshare(page);
        lists[i].push_back(page.get());
      }
    }
    const std::vector<size_t> firsts = this->slots->place_lists(lists);
    for (size_t i = 0; i < lists.size(); ++i) {
      std::vector<uint8_t>& values = all[i].values;
      ASSERT_TRUE(std::ranges::equal(values, std::span(this->device).subspan(firsts[i], values.size())))
          << step;
      this->write_on_device(firsts[i] + values.size() - 1, *lists[i].back(),
                            values.back() = static_cast<uint8_t>(random()));
    }
    if (const Sequence& any = all.back(); !any.pages.empty())
      ASSERT_EQ(this->value_of(*any.pages.back()), any.values.back());
    if constexpr (kStoredOnce) {
      std::set<Buffer*> alive;
      for (const Sequence& sequence : all)
        for (const auto& page : sequence.pages) alive.insert(page.get());
      this->slots->compact();
      ASSERT_EQ(this->slots->buffers_outside(), alive.size() - std::min(alive.size(), this->kSlots));
      most_outside = std::max(most_outside, this->slots->buffers_outside());
    }
  }
  EXPECT_EQ(most_outside > 0, kStoredOnce);
}

TYPED_TEST(SlotsOf, DecodingMovesNothingButNewPages) {
  std::vector<std::shared_ptr<Buffer>> pages;
  std::vector<Slots::List> lists(2);
  for (size_t step = 0; step < 50; ++step) {
    for (Slots::List& list : lists)
      if (step % 10 == 0) list.push_back(pages.emplace_back(this->make(0)).get());
    this->moves = 0;
    const std::vector<size_t> firsts = this->slots->place_lists(lists);
    for (size_t i = 0; i < lists.size(); ++i)
      this->write_on_device(firsts[i] + lists[i].size() - 1, *lists[i].back(), 1);
    if (step > 10) EXPECT_LE(this->moves, step % 10 == 0 ? 4 * lists.size() : 0) << step;
  }
}

TYPED_TEST(SlotsOf, TwoCopiesOfAStateGetTwoSlots) {
  const auto first = this->make(7), second = this->make(0);
  const size_t home = this->slots->place_each(std::array{first.get()})[0];
  second->copy_from(*first);
  const std::vector<size_t> places = this->slots->place_each(std::array{second.get(), first.get()});
  EXPECT_EQ(places[0], home);
  EXPECT_NE(places[1], home);
  EXPECT_EQ(this->device[places[1]], 7);
}

TYPED_TEST(SlotsOf, ABufferOutlivesItsDeviceWithWhatThatWrote) {
  const auto buffer = this->make(1);
  this->write_on_device(this->slots->place_each(std::array{buffer.get()})[0], *buffer, 2);
  this->slots.reset();
  EXPECT_EQ(this->value_of(*buffer), 2);
}

}  // namespace
}  // namespace quoll
