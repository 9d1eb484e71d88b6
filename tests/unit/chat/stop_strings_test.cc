// Each case is fed in pieces of every size.

#include <gtest/gtest.h>

#include "chat/stop_strings.h"

namespace quoll {
namespace {

void expect_stop(const std::vector<std::string>& strings, std::string_view text, std::string_view kept,
                 const std::optional<std::string>& found) {
  for (size_t size = 1; size <= text.size(); ++size) {
    StopStrings stop(strings);
    std::string out;
    for (size_t at = 0; at < text.size(); at += size) out += stop.push(text.substr(at, size));
    EXPECT_EQ(out + stop.finish(), kept) << "pieces of " << size;
    EXPECT_EQ(stop.found(), found) << "pieces of " << size;
  }
}

TEST(StopStrings, EndTheTextBeforeTheMatch) { expect_stop({"END"}, "ENough. END more", "ENough. ", "END"); }
TEST(StopStrings, FindAMatchThatStartsInsideAFalseOne) { expect_stop({"aab"}, "xaaab", "xa", "aab"); }
TEST(StopStrings, ReleaseAnUnfinishedMatchAtTheEnd) { expect_stop({"END", ""}, "the EN", "the EN", {}); }

TEST(StopStrings, TheFirstToBeCompletedWins) {
  expect_stop({"abcd", "bc"}, "xabcd", "xa", "bc");
  expect_stop({"bc", "abc"}, "xabcd", "x", "abc");
}

TEST(StopStrings, HoldBackNoMoreThanCouldMatch) {
  StopStrings stop({"END"});
  EXPECT_EQ(stop.push("an EN"), "an ");
  EXPECT_EQ(stop.push("E"), "EN");
  EXPECT_EQ(stop.push("X"), "EX");
}

}  // namespace
}  // namespace quoll
