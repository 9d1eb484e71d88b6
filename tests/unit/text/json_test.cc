#include "text/json.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace quoll {
namespace {

std::string string_of(std::string_view text) { return parse_json(text, "It").get<std::string>(); }

bool is_refused_for(std::string_view text, std::string_view cause) {
  try {
    parse_json(text, "It");
    return false;
  } catch (const Error& error) {
    return std::string_view(error.what()).find(cause) != std::string_view::npos;
  }
}

TEST(ParseJson, ReplacesOnlySurrogatesThatLackTheirPartner) {
  EXPECT_EQ(string_of(R"("\ud83d\uDE00")"), "\U0001F600");
  EXPECT_EQ(string_of(R"("a\ud83d")"), "a\uFFFD");
  EXPECT_EQ(string_of(R"("\ude00\ud83d\u0041")"), "\uFFFD\uFFFDA");
  EXPECT_EQ(string_of(R"("\ud83d\ud83d\ude00")"), "\uFFFD\U0001F600");
  EXPECT_EQ(string_of(R"("\\ud83d")"), "\\ud83d");
}

TEST(ParseJson, LimitsNestingButNotBracketsInStrings) {
  EXPECT_TRUE(parse_json(std::string(128, '[') + std::string(128, ']'), "It").is_array());
  EXPECT_TRUE(is_refused_for(std::string(129, '[') + std::string(129, ']'), "128 levels"));
  EXPECT_EQ(string_of("\"\\\"" + std::string(500, '[') + "\"").size(), 501);
}

TEST(ParseJson, LimitsKeysAndValues) {
  std::string object = "{";
  for (int i = 0; i < 10'000; ++i) object += "\"" + std::to_string(i) + "\":0,";
  EXPECT_TRUE(is_refused_for(object + "\"last\":0}", "10000 keys"));
  std::string array = "[";
  for (int i = 0; i < 4'000'000; ++i) array += "0,";
  EXPECT_TRUE(is_refused_for(array + "0]", "4000000 JSON values"));
}

TEST(ParseJson, OnlyFilesMayHoldPythonsWordsForNumbersThatAreNotFinite) {
  const std::string text = R"({"a":[NaN,Infinity,-Infinity,-1],"NaN":"\"Infinity"})";
  EXPECT_EQ(parse_json_file("config.json", text).dump(), R"({"NaN":"\"Infinity","a":[null,null,null,-1]})");
  EXPECT_TRUE(is_refused_for(text, "not valid JSON"));
}

TEST(ParseJson, RefusesTextThatIsCutAnywhere) {
  const std::string text = R"({"a":["\ud83d\ude00\\",1e2]})";
  for (size_t size = 0; size < text.size(); ++size)
    EXPECT_TRUE(is_refused_for(text.substr(0, size), "not valid JSON")) << size;
  EXPECT_TRUE(is_refused_for("1e999", "not valid JSON"));
}

}  // namespace
}  // namespace quoll
