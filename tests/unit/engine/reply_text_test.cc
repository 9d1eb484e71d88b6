// The two filters on a reply's text. Each case is fed in pieces of every size.

#include <gtest/gtest.h>

#include "engine/reasoning_splitter.h"
#include "engine/stop_strings.h"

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

void expect_split(bool in_reasoning, std::string_view text, std::string_view reasoning,
                  std::string_view content) {
  for (size_t size = 1; size <= text.size(); ++size) {
    ReasoningSplitter splitter(in_reasoning);
    ReplyText whole;
    for (size_t at = 0; at < text.size(); at += size) {
      const ReplyText part = splitter.push(text.substr(at, size), at + size >= text.size());
      whole.reasoning += part.reasoning;
      whole.content += part.content;
    }
    EXPECT_EQ(whole.reasoning, reasoning) << "pieces of " << size;
    EXPECT_EQ(whole.content, content) << "pieces of " << size;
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

TEST(ReasoningSplitter, DropsTheTagAndItsLineBreaks) {
  expect_split(true, "a < b\n\nso\n</think>\n\n    code\n", "a < b\n\nso", "    code\n");
}

TEST(ReasoningSplitter, AcceptsABlockThatTheReplyOpens) {
  expect_split(false, "\n<think>\nhm\n</think>\n\nYes", "hm", "Yes");
  expect_split(false, "<think>\n\n</think>\n\nYes", "", "Yes");
}

TEST(ReasoningSplitter, LeavesAnAnswerAsItIs) {
  for (const char* text : {"\n\nYes", "<thin", "<thing>", "Write <think> and </think>."})
    expect_split(false, text, "", text);
  expect_split(true, "hm</think>Use </think>.", "hm", "Use </think>.");
}

TEST(ReasoningSplitter, AnUnclosedBlockIsAllReasoning) { expect_split(true, "so\n</thi", "so\n</thi", ""); }

TEST(ReasoningSplitter, PassesTextOnAsSoonAsItIsCertain) {
  ReasoningSplitter splitter(true);
  EXPECT_EQ(splitter.push("so\n</th").reasoning, "so");
  EXPECT_EQ(splitter.push("ink>\n\nY").content, "Y");
}

}  // namespace
}  // namespace quoll
