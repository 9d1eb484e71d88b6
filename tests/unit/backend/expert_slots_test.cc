#include "backend/gpu/expert_slots.h"

#include <gmock/gmock.h>

#include <random>

namespace quoll {
namespace {

constexpr size_t kExperts = 64, kSlots = 8;

ExpertSlots filled() {
  ExpertSlots slots(kExperts, kSlots, 0);
  for (size_t i = 0; i < kSlots; ++i) slots.fill(i, i);
  return slots;
}

// Returns how many experts were sent.
template <class Choose>
size_t decode(ExpertSlots& slots, size_t steps, Choose choose) {
  size_t sent = 0;
  for (size_t step = 0; step < steps; ++step) {
    std::vector<size_t> rows(kExperts);
    for (size_t i = 0; i < 4; ++i) rows[choose(i)] = 1;
    EXPECT_THAT(slots.begin(rows), testing::IsEmpty());
    if (const auto expert = slots.favourite(rows)) {
      slots.fill(slots.vacate(), *expert);
      ++sent;
    }
  }
  return sent;
}

TEST(ExpertSlots, ExpertsThatAreChosenOftenComeToStay) {
  std::mt19937 random(1);
  ExpertSlots slots = filled();
  decode(slots, 200, [&](size_t i) { return i < 3 ? 40 + i : random() % kExperts; });
  for (const size_t expert : {40, 41, 42}) EXPECT_TRUE(slots.slot_of(expert));
}

TEST(ExpertSlots, EvenChoicesSendNextToNothing) {
  std::mt19937 random(1);
  ExpertSlots slots = filled();
  EXPECT_LT(decode(slots, 2000, [&](size_t /*i*/) { return random() % kExperts; }), 20);
}

TEST(ExpertSlots, APromptSendsItsBusyAbsentExpertsTheBusiestLast) {
  std::vector<size_t> rows(kExperts, ExpertSlots::kRowsWorthSending - 1);
  rows[3] = rows[20] = 500;
  rows[30] = ExpertSlots::kRowsWorthSending;
  EXPECT_THAT(filled().begin(rows), testing::ElementsAre(30, 20));
  EXPECT_THAT(ExpertSlots(kExperts, 0, 0).begin(rows), testing::IsEmpty());
}

}  // namespace
}  // namespace quoll
