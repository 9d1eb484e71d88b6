#include "engine/reply/constrained_sampler.h"

#include <gtest/gtest.h>

#include "grammar/gbnf.h"
#include "support/small_tokenizer.h"

namespace quoll {
namespace {

const std::string kCall = "<tool_call>\n<function=write>\n<parameter=content>\n";
const std::string kEndOfCall = "</parameter>\n</function>\n</tool_call>";

std::string times(int count, const std::string& text) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

class Choosing : public testing::Test {
 protected:
  // The model would say `thought` and end. Once the block is closed it would say `answer` and end. Its second
  // choice is always "?".
  std::string reply(const std::string& thought, const std::string& answer = "Yes.") {
    std::vector<Token> script = encode(thought), history = {'>'};
    ConstrainedSampler sampler(request, rules);
    std::string text;
    bool closed = false;
    for (size_t said = 0; history.size() < 9000; ++said) {
      std::vector<float> logits(tokenizer.size());
      logits['?'] = 1;
      logits[said < script.size() ? script[said] : *tokenizer.eos()] = 2;
      history.push_back(sampler.choose(logits, history).token);
      if (tokenizer.is_end(history.back())) break;
      text += tokenizer.piece(history.back());
      if (!closed && text.ends_with("</think>\n\n")) {
        closed = true;
        script.resize(said + 1);
        for (const Token token : encode(answer)) script.push_back(token);
      }
    }
    return text;
  }

  // "$" stands for a token that runs on past the end of a tag.
  std::vector<Token> encode(const std::string& text) const {
    std::vector<Token> tokens = tokenizer.encode(text, AddedTokens::kParse);
    std::replace(tokens.begin(), tokens.end(), Token{'$'}, *tokenizer.find("k>So"));
    return tokens;
  }

  const Tokenizer tokenizer = small_tokenizer({"k>So"});
  const ReplyRules rules{tokenizer, tokenizer.size(), 10'000};
  Request request{.sampling = {.temperature = 0}, .reasoning = {.start = Reasoning::Start::kOpen}};
};

TEST_F(Choosing, AnEndInsideTheBlockBecomesItsClosing) {
  EXPECT_EQ(reply("That settles it."), "That settles it.\n</think>\n\nYes.");
  EXPECT_EQ(reply("Done.\n</think>\n\n", ""), "Done.\n</think>\n\n?");
  request.reasoning.require_answer = false;
  EXPECT_EQ(reply("That settles it."), "That settles it.");
}

TEST_F(Choosing, ACallMadeWhileThinkingIsAnAnswerIfNothingFollowsIt) {
  const std::string thought = "Hm.\n" + kCall + "x\n" + kEndOfCall;
  EXPECT_EQ(reply(thought), thought + "\n</think>\n\nYes.");
  request.reasoning.with_tools = true;
  EXPECT_EQ(reply(thought + "\n"), thought + "\n");
  EXPECT_EQ(reply(thought + "\n</think>"), thought + "\n</think>");
  EXPECT_EQ(reply(thought + " No."), thought + " No.\n</think>\n\nYes.");
}

TEST_F(Choosing, TheBudgetWaitsForTheEndOfACharacter) {
  request.reasoning.budget = 4;
  EXPECT_EQ(reply("abcdef"), "abcd\n</think>\n\nYes.");
  EXPECT_EQ(reply("abc😀def"), "abc😀\n</think>\n\nYes.");
  request.reasoning.budget = 0;
  request.reasoning.budget_message = "Enough.";
  EXPECT_EQ(reply("abcdef"), "Enough.\n</think>\n\nYes.");
}

TEST_F(Choosing, OnlyAChatHasAThinkingBlock) {
  request.reasoning = {.start = Reasoning::Start::kClosed, .budget = 2};
  EXPECT_EQ(reply("<think>abcdef"), "<think>ab\n</think>\n\nYes.");
  EXPECT_EQ(reply("A <think>abcdef"), "A <think>abcdef");
  request.reasoning.start = Reasoning::Start::kRaw;
  EXPECT_EQ(reply("<think>abcdef"), "<think>abcdef");
}

TEST_F(Choosing, ALoopIsBrokenInThinkingAlone) {
  const std::string loop = times(200, "Wait, let me check that again.\n");
  EXPECT_EQ(reply(loop), loop.substr(0, 512) + "\n</think>\n\nYes.");
  EXPECT_EQ(reply("Hm.", loop), "Hm.\n</think>\n\n" + loop);
  request.reasoning.with_tools = true;
  EXPECT_EQ(reply(kCall + loop + kEndOfCall), kCall + loop + kEndOfCall);
  request.reasoning.break_loops = false;
  EXPECT_EQ(reply(loop), loop + "\n</think>\n\nYes.");
}

TEST_F(Choosing, TheGrammarStartsAfterTheBlockHoweverThatEnds) {
  request.grammar = compile_gbnf(R"(root ::= "No" | "Yes!")");
  request.reasoning.require_answer = false;
  request.reasoning.with_tools = true;
  EXPECT_EQ(reply("Hm.\n</think>So"), "Hm.\n</think>\n\nYes!");
  EXPECT_EQ(reply("Hm.\n</thin$"), "Hm.\n</think>\n\nYes!");
  EXPECT_EQ(reply("Hm."), "Hm.\n</think>\n\nYes!");
  EXPECT_EQ(reply("Hm.\n" + kCall), "Hm.\n\n</think>\n\nYes!");
  request.reasoning.start = Reasoning::Start::kClosed;
  request.ignore_eos = true;
  EXPECT_EQ(reply("<think>"), "No");
}

TEST_F(Choosing, ALazyGrammarStartsAtItsTrigger) {
  request.reasoning.start = Reasoning::Start::kRaw;
  request.grammar = compile_gbnf(R"(root ::= "n=" [0-9])");
  request.grammar_triggers = {"n="};
  EXPECT_EQ(reply("none"), "none");
  EXPECT_EQ(reply("so n=x and"), "so n=0");
}

}  // namespace
}  // namespace quoll
