#include "chat/tool_types.h"

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

namespace quoll {
namespace {

ToolTypes function_f(const std::string& parameters) {
  return ToolTypes(std::vector{R"({"function":{"name":"f","parameters":)" + parameters + "}}"});
}

// Each case is the model's text and the JSON that it becomes.
void expect_values(const std::string& schema, const std::vector<std::array<std::string, 2>>& cases) {
  const ValueTypes types = function_f(R"({"properties":{"p":)" + schema + "}}").types_of("f", "p");
  for (const auto& [text, json] : cases) EXPECT_EQ(typed_value(text, types), json) << schema << " " << text;
}

TEST(ToolTypes, TextThatSpellsAMemberIsThatMember) {
  expect_values(
      R"({"anyOf":[{"type":"null"},{"type":"string","enum":["None","Low"]}]})",
      {{"None", R"("None")"}, {" None\n", R"("None")"}, {R"("Low")", R"("Low")"}, {"null", "null"}});
  expect_values(R"({"enum":["1","2",0]})", {{"1", R"("1")"}, {"0", "0"}, {"0.0", "0"}, {R"("0")", "0"}});
  expect_values(R"({"enum":["true","",false,null,"[1]",[2],2.0]})", {{"true", R"("true")"},
                                                                     {"", R"("")"},
                                                                     {"False", "false"},
                                                                     {"None", "null"},
                                                                     {"[1]", R"("[1]")"},
                                                                     {"[2]", "[2]"},
                                                                     {"2", "2"}});
  expect_values(R"({"oneOf":[{"const":"007"},{"const":"7"},{"type":"integer"}]})",
                {{"7", R"("7")"}, {"8", "8"}});
}

TEST(ToolTypes, TextThatIsNoMemberStaysAStringWhereStringsAreAllowed) {
  expect_values(R"({"anyOf":[{"type":"string"},{"enum":[1,true]}]})",
                {{"1", "1"}, {"2", R"("2")"}, {"True", "true"}, {"false", R"("false")"}});
}

TEST(ToolTypes, AMemberThatTheTypeRulesOutIsNone) {
  expect_values(R"({"type":"integer","enum":["1",1]})", {{"1", "1"}});
}

TEST(ToolTypes, PatternsTypeTheirParameters) {
  const ToolTypes tools = function_f(R"({"$ref":"#/$defs/all","$defs":{"all":{
      "properties":{"s_own":{"type":["string","integer"]}},
      "patternProperties":{"^s_":{"type":"string"},"_on$":{"type":"boolean"}},
      "additionalProperties":{"type":"integer"}}}})");
  EXPECT_EQ(typed_value("12", tools.types_of("f", "s_a")), R"("12")");
  EXPECT_EQ(typed_value("12", tools.types_of("f", "s_own")), R"("12")");
  EXPECT_EQ(typed_value("TRUE", tools.types_of("f", "is_on")), "true");
  EXPECT_EQ(typed_value("12.0", tools.types_of("f", "as_")), "12");
  EXPECT_TRUE(tools.may_have("f", "s_a"));
}

TEST(ToolTypes, ACallInJsonGetsTheMembersTypes) {
  const ToolTypes tools = function_f(R"({"additionalProperties":{"enum":["1","2",0]}})");
  EXPECT_EQ(call_from_json(R"({"a":1,"b":"0","c":"2","d":0})", "f", tools)->arguments,
            R"({"a":"1","b":0,"c":"2","d":0})");
}

TEST(ToolTypes, AKeyThatACallInJsonGivesTwiceKeepsItsFirstValue) {
  const ToolTypes tools = function_f("{}");
  const std::string first = R"({"a":{"a":1,"b":[{"a":2},{"a":3}]},"b":"x"})";
  EXPECT_EQ(
      call_from_json(R"({"a":{"a":1,"b":[{"a":2},{"a":3}]},"a":{"b":[{"c":0}]},"b":"x","b":""})", "f", tools)
          ->arguments,
      first);
  EXPECT_EQ(call_from_json(R"({"name":"f","arguments":"{\"a\":1,\"a\":2}"})", "", tools)->arguments,
            R"({"a":1})");
}

}  // namespace
}  // namespace quoll
