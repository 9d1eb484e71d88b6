// Every case is fed whole and in pieces of several sizes, with arguments held back and streamed.

#include "chat/reply_parser.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "text/json.h"

namespace quoll {
namespace {

using Kind = ReplyEvent::Kind;
using Strings = std::vector<std::string>;

std::string tool(const std::string& name, const std::string& properties) {
  return R"({"function":{"name":")" + name + R"(","parameters":{"properties":{)" + properties +
         R"(},"$defs":{"point":{"type":"object"},"loop":{"anyOf":[{"$ref":"#/$defs/loop"},{"type":"null"}]}}}}})";
}

const auto kTools = std::make_shared<ToolTypes>(Strings{
    tool("read", R"("path":{"type":"string"},"limit":{"type":"integer"})"),
    tool("write", R"("path":{"type":"string"},"content":{"type":"string"})"),
    R"({"function":{"name":"ping"}})",
    tool("f", R"("n":{"type":"integer"},"x":{"type":"number"},"on":{"type":"boolean"},"id":{"type":"string"},
      "rows":{"type":"array"},"a":{"anyOf":[{"type":"array"},{"type":"null"}]},"b":{"type":["integer","null"]},
      "c":{"$ref":"#/$defs/point"},"d":{"anyOf":[{"type":"string"},{"type":"null"}]},"e":{"enum":["1","2"]},
      "g":{"oneOf":[{"const":1},{"allOf":[{"type":"string"}]}]},"any":{},"cycle":{"$ref":"#/$defs/loop"})")});

std::string call(const std::string& name,
                 const std::vector<std::pair<std::string, std::string>>& arguments = {}) {
  std::string text = "<tool_call>\n<function=" + name + ">\n";
  for (const auto& [key, value] : arguments)
    text.append("<parameter=").append(key).append(">\n").append(value).append("\n</parameter>\n");
  return text + "</function>\n</tool_call>";
}

const std::string kRead = call("read", {{"path", "a.c"}});
const std::string kReadResult = R"(read{"path":"a.c"})";

// The events with neighbours of one kind joined. `next_size` gives the size of each piece.
template <class Sizes>
std::vector<ReplyEvent> events_of(std::string_view text, const ReplyFormat& format, bool cut_off,
                                  Sizes next_size, const Strings& stop = {}) {
  ReplyParser parser(format, stop);
  std::vector<ReplyEvent> all;
  const auto add = [&](const std::vector<ReplyEvent>& events) {
    for (const ReplyEvent& event : events) {
      if (all.empty() || all.back().kind != event.kind || event.kind == Kind::kCallStart)
        all.push_back({event.kind, ""});
      all.back().text += event.text;
    }
  };
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, next_size());
    add(parser.push(piece));
    text.remove_prefix(piece.size());
  }
  add(parser.finish(cut_off));
  return all;
}

// The reasoning, the content, and each complete call as its name and arguments.
Strings summary(const std::vector<ReplyEvent>& events) {
  Strings parts(2);
  std::string open_call;
  for (const ReplyEvent& event : events) {
    if (event.kind == Kind::kReasoning) parts[0] += event.text;
    if (event.kind == Kind::kContent) parts[1] += event.text;
    if (event.kind == Kind::kCallStart) open_call = event.text;
    if (event.kind == Kind::kArguments) open_call += event.text;
    if (event.kind == Kind::kCallEnd) parts.push_back(open_call);
  }
  return parts;
}

Strings parse(const std::string& text, ReplyFormat format = {.tools = kTools}, bool cut_off = false,
              const Strings& stop = {}) {
  Strings whole = summary(events_of(
      text, format, cut_off, [&] { return text.size(); }, stop));
  for (const bool streamed : {false, true}) {
    format.stream_arguments = streamed;
    for (size_t size = 1; size <= 16; ++size)
      EXPECT_EQ(summary(events_of(
                    text, format, cut_off, [&] { return size; }, stop)),
                whole)
          << "pieces of " << size;
  }
  return whole;
}

Strings parse_thinking(const std::string& text, bool cut_off = false) {
  return parse(text, {.in_reasoning = true, .tools = kTools}, cut_off);
}

void expect_parts(const Strings& parts, const Strings& expected) { EXPECT_EQ(parts, expected); }

TEST(ReplyParser, DropsTheThinkingTagsAndTheirLineBreaks) {
  expect_parts(parse_thinking("a < b\n\nso\n</think>\n\n    code\n"), {"a < b\n\nso", "    code\n"});
  expect_parts(parse("\n<think>\nhm\n</think>\n\nYes"), {"hm", "Yes"});
  expect_parts(parse("<think>\n\n</think>\n\nYes"), {"", "Yes"});
  expect_parts(parse_thinking("hm</think>Use </think>."), {"hm", "Use </think>."});
}

// A piece that is one tag is its token. Any other is fed byte by byte.
Strings parse_as_qwen4(const Strings& pieces) {
  ReplyParser parser({.in_reasoning = true, .tools = kTools, .bare_tags = true});
  std::vector<ReplyEvent> all;
  for (const std::string& piece : pieces) {
    const bool is_token = piece == "</think>" || piece == "<tool_call>";
    for (size_t at = 0, size = is_token ? piece.size() : 1; at < piece.size(); at += size)
      std::ranges::move(parser.push(piece.substr(at, size), is_token ? size : 0), back_inserter(all));
  }
  std::ranges::move(parser.finish(false), back_inserter(all));
  return summary(all);
}

TEST(ReplyParser, TakesQwen4sTagsByTheirTokens) {
  const std::string rest = kRead.substr(std::string_view("<tool_call>").size());
  expect_parts(parse_as_qwen4({"one ` here", "</think>", "Use `x`."}), {"one ` here", "Use `x`."});
  expect_parts(parse_as_qwen4({"not\n</think>\n\nyet", "</think>", "Yes"}), {"not\n</think>\n\nyet", "Yes"});
  expect_parts(parse_as_qwen4({"hm", "</think>", "<tool_call>", rest}), {"hm", "", kReadResult});
  expect_parts(parse_as_qwen4({"hm", "</think>", kRead}), {"hm", kRead});
  expect_parts(parse_as_qwen4({"<tool_call>", "\n<function=read>\n<parameter=path>\na", "</think>", "No"}),
               {"<tool_call>\n<function=read>\n<parameter=path>\na", "No"});
}

TEST(ReplyParser, LeavesQwen4sTagsInTheMiddleOfAValuesLine) {
  expect_parts(
      parse_as_qwen4({"</think>", "<tool_call>",
                      "\n<function=read>\n<parameter=path>\na.c</parameter>\n</function>\n</tool_call>"}),
      {"", "", kReadResult});
  expect_parts(parse_as_qwen4({"</think>", "<tool_call>",
                               "\n<function=write>\n<parameter=content>\n"
                               "a</parameter><parameter=path>b\n</parameter>\n</function>\n</tool_call>"}),
               {"", "", R"(write{"content":"a</parameter><parameter=path>b"})"});
}

TEST(ReplyParser, TakesACallWithCarriageReturns) {
  expect_parts(parse("<tool_call>\r\n<function=write>\r\n<parameter=content>\r\na\r\nb\r\n</parameter>\r\n"
                     "</function>\r\n</tool_call>"),
               {"", "", R"(write{"content":"a\r\nb"})"});
  expect_parts(parse(call("write", {{"content", "\ra\r"}})), {"", "", R"(write{"content":"\ra\r"})"});
}

TEST(ReplyParser, LeavesAnAnswerAsItIs) {
  for (const char* text :
       {"\n\nYes \n", "<thin", "<thing>", "Write <think> and </think>.", "A <tool_call> opens it.",
        "<tool_call>\n<function=read>\nis how it starts", "<function=unknown>\n</function>",
        "<tool_call>\n{\"no\": \"name\"}\n</tool_call>", "<tool_call>\n"})
    expect_parts(parse(text), {"", text});
  expect_parts(parse(kRead, {}), {"", kRead});
}

TEST(ReplyParser, AnUnclosedBlockIsAllReasoning) {
  expect_parts(parse_thinking("so\n</thi", true), {"so\n</thi", ""});
  expect_parts(parse_thinking("so\n" + kRead, true), {"so\n" + kRead, ""});
}

TEST(ReplyParser, CanLeaveTheThinkingInTheContent) {
  expect_parts(parse("hm\n</think>\n\nSo.\n\n" + kRead,
                     {.in_reasoning = true, .split_reasoning = false, .tools = kTools}),
               {"", "hm\n</think>\n\nSo.", kReadResult});
}

TEST(ReplyParser, PassesTextOnAsSoonAsItIsCertain) {
  ReplyParser parser({.in_reasoning = true, .tools = kTools});
  expect_parts(summary(parser.push("so\n</th")), {"so", ""});
  expect_parts(summary(parser.push("ink>\n\nY <b")), {"", "Y <b"});
  expect_parts(summary(parser.push("\n\n" + kRead)), {"", "", kReadResult});
}

TEST(ReplyParser, ACallWhileThinkingCountsIfNothingFollowsIt) {
  for (const char* end : {"", "\n", "\n</think>", "\n</think>\n\n"})
    expect_parts(parse_thinking("I need it.\n" + kRead + end), {"I need it.", "", kReadResult});
  expect_parts(parse_thinking(kRead + "\n" + call("ping") + "\n</think>\n\n" + kRead + "\n" + call("f")),
               {"", "", kReadResult, "ping{}", "f{}"});
}

TEST(ReplyParser, ACallThatIsOnlyThoughtOfStaysReasoning) {
  for (const std::string& thought :
       Strings{"Calls start with <tool_call> and <function=x>.", kRead + "\nNo, wait.", "So:\n" + kRead,
               "<tool_call>\n<function=read>\n<parameter=path>\nhm"})
    expect_parts(parse_thinking(thought + "\n</think>\n\nDone."), {thought, "Done."});
  expect_parts(parse_thinking(call("ping") + "\nNo.\n</think>\n\n" + kRead),
               {call("ping") + "\nNo.", "", kReadResult});
}

TEST(ReplyParser, ToleratesMissingDoubledAndMisspeltTags) {
  const std::string open = "<tool_call>\n<function=read>\n", path = "<parameter=path>\na.c\n";
  const std::string limit = "<parameter=limit>\n5\n", end = "</parameter>\n",
                    close = "</function>\n</tool_call>";
  const std::string both = path + end + limit;
  for (
      const std::string& text : Strings{
          open + path + limit + close, open + path + end + end + limit + end + end + close,
          open + both + end + "</function>", open + both + end, open + both + "</function>\n",
          open + both + end + "</tool_call>", open + both + "</tool_call>",
          open + both + end + close + "\n</tool_call>", "<function=read>\n" + both + end + close,
          "<tool_call>\n" + open + both + end + close, "<tool_call>\n<function=read\n" + both + end + close,
          R"(<tool_call><function name="read"><parameter="path">a.c</parameter><parameter=limit>5</parameter></function>)",
          R"(<tool_call>{"name": "read", "arguments": {"path": "a.c", "limit": "5"}}</tool_call>)",
          open + R"({"path": "a.c", "limit": 5})" + close})
    expect_parts(parse(text), {"", "", R"(read{"path":"a.c","limit":5})"});
}

TEST(ReplyParser, EverySpellingOfACallCountsAsTheLastWordsOfThinking) {
  for (const char* text : {"<tool_call><function=read><parameter=path>a.c</parameter></function></tool_call>",
                           R"(<tool_call>{"name": "read", "arguments": {"path": "a.c"}}</tool_call>)",
                           "<function=read>\n{\"path\": \"a.c\"}\n</function>",
                           "<function=read>\n<parameter=path>\na.c\n</parameter>"})
    for (const char* end : {"", "\n</think>\n\n"})
      expect_parts(parse_thinking(std::string("I need it.\n") + text + end), {"I need it.", "", kReadResult});
  expect_parts(parse_thinking("<tool_call>{\"name\n</think>\n\nDone."), {"<tool_call>{\"name", "Done."});
}

TEST(ReplyParser, MisspeltMarkupReachesNoArgumentAndNoText) {
  const std::string start = "<tool_call>\n<function=read>\n<parameter=path>\na.c";
  for (const char* rest : {"\n</path>\n</function>\n</tool_call>",
                           "</path>\n</function>",
                           "\n</param>\n</func>\n</tool_call>",
                           "\n</parameter=path>\n</function>\n</tool_call>",
                           "\n</parameter\n</function>\n</tool_call>",
                           "\n</parmeter>\n</function>",
                           "\n</ parameter>\n</function>",
                           "\n</Path>\n</function>",
                           "\n</value>\n</function>",
                           "\n</arg_value>\n</function>",
                           "\n</read>\n</tool_call>",
                           "\n<parameter>\n</function>\n</tool_call>",
                           "\n</parameter>\n<function>\n</tool_call>",
                           "\n</parameter>\n</function>\n<tool_call>\n",
                           "\n</parameter>\n<parameter>\n5\n</parameter>\n</function>",
                           "\n</parameter>\n</function_invocation>\n</function>\n</tool_call>",
                           "\n</parameter>\n</function>\n</function_invocation>\n</tool_call>",
                           "\n</parameter>\n</read>\n</tool_call>\n</tool_calls>",
                           "\n</parameter>\n<parameter=\n5\n</parameter>\n</function>\n</tool_call>",
                           "\n</parameter>\n<parameter=>\n</function>\n</tool_call>",
                           "\n</parameter>\n<parameter=path>\n\n</parameter>\n</function>\n</tool_call>"})
    expect_parts(parse(start + rest), {"", "", kReadResult});
  for (const std::string& text :
       {start + "\n</path>\n<parameter=limit>\n5\n</limit>\n</function>",
        start + "\n</parameter>\n<limit>5</limit>\n</function>",
        std::string("<function=read>\n<path>a.c</path>\n<limit>5</limit>\n</function>")})
    expect_parts(parse(text), {"", "", R"(read{"path":"a.c","limit":5})"});
}

TEST(ReplyParser, AFileThatEndsInAClosingTagKeepsIt) {
  const std::string start = "<tool_call>\n<function=write>\n<parameter=content>\n";
  const auto written = [](const std::string& file) {
    return R"(write{"content":")" + json_escaped(file) + "\"}";
  };
  for (const std::string file :
       {"</div>", "<content>\n</content>", "<tools>\n<parameter>\n</parameter>\n</tools>"})
    for (const char* end : {"\n</parameter>\n</function>", "\n</function>\n</tool_call>"})
      expect_parts(parse(start + file + end), {"", "", written(file)});
  expect_parts(parse(start + "x\n</content>\n</parameter>\n</function>"), {"", "", written("x\n</content>")});
}

TEST(ReplyParser, ACallInMarkdownCodeIsText) {
  const std::string fenced = call("write", {{"path", "a.md"}, {"content", "```\nx\n```\n\n`y`"}});
  for (const std::string& text :
       Strings{"Like this:\n\n```xml\n" + kRead + "\n```\nThat is the form.", "```\n" + kRead + "\n```",
               "So `" + kRead + "` it is.", "``" + kRead + "``", "~~~\n" + kRead + "\n\n" + kRead + "\n~~~\n",
               "- One:\n  ```\n" + fenced + "\n" + kRead + "\n  ```", "`<tool_call><function=read>` opens it",
               "1. ```\n" + kRead + "\n\n" + kRead + "\n   ```",
               "`<tool_call><function=write><parameter=path>` too.",
               "`<tool_call>\n<function=write>\n<parameter=path>` too.",
               "```\n<tool_call>\n<function=read>\n<parameter=path>\n...\n```\nand so on."}) {
    expect_parts(parse(text), {"", text});
    if (!text.ends_with("on.") && !text.ends_with("\n"))
      expect_parts(parse(text + "\n\n" + kRead), {"", text, kReadResult});
  }
  expect_parts(parse("```\n" + kRead, {.tools = kTools}, true), {"", "```\n" + kRead});
}

TEST(ReplyParser, AnIndentedCallIsTextUnlessOnlyItsFirstTagIsIndented) {
  for (const std::string indent : {"    ", "\t"}) {
    std::string code = indent;
    for (const char c : kRead) code += c == '\n' ? c + indent : std::string(1, c);
    for (const std::string& text : {code, "Like this:\n\n" + code + "\n\nThat is the form.",
                                    indent + "x = '<tool_call>{\"name\": \"ping\"}</tool_call>'"}) {
      expect_parts(parse(text), {"", text});
      expect_parts(parse(text + "\n\n" + kRead), {"", text, kReadResult});
    }
    EXPECT_EQ(parse(kRead + "\n\n" + code).size(), 3);
    expect_parts(parse("So.\n\n" + indent + kRead), {"", "So.", kReadResult});
  }
}

TEST(ReplyParser, AFenceThatTheThinkingLeftOpenDoesNotSwallowTheAnswer) {
  const std::string block = "```\nls\n```";
  for (const std::string& answer : {block, "Run:\n" + block + "\nDone.", block + std::string(2000, 'x')})
    for (const bool cut_off : {false, true})
      expect_parts(parse_thinking("```sh\nls\n</think>\n\n" + answer, cut_off), {"```sh\nls", answer});
  expect_parts(parse_thinking("```\n</think>\n\n" + block + "\n" + kRead), {"```", block, kReadResult});
  expect_parts(parse_thinking("\n    * So.</think>\n\nYes."), {"    * So.", "Yes."});
}

TEST(ReplyParser, CodeThatNeverClosesHidesNothing) {
  const std::string shell = call("write", {{"content", "`date`\n```"}});
  for (const std::string text : {"A ` tick.", "```sh\nls", "A \\` and `b`.", "`a` ``"}) {
    expect_parts(parse(text + "\n" + shell), {"", text, R"(write{"content":"`date`\n```"})"});
    expect_parts(parse_thinking(text + "\n</think>\n\nUse `x`:\n```c\nx\n```"),
                 {text, "Use `x`:\n```c\nx\n```"});
  }
  expect_parts(parse("A ` tick.\n" + kRead + "\n\nThen `x`."), {"", "A ` tick.\n\nThen `x`.", kReadResult});
  expect_parts(parse_thinking("A ` tick.</think>Yes."), {"A ` tick.", "Yes."});
}

TEST(ReplyParser, AQuotedEndOfThinkingEndsNothing) {
  const std::string more(2000, 'x');
  for (const std::string& thought :
       Strings{"It ends in `</think>`, I see.", "`a </think> b`", "```\n<think>\n\n</think>\n\n```\n" + more,
               "```\n</think>\n```\n" + more, "```\n</think>\n\nHi\n```", "So:\n\n    </think>\n\nI see.",
               "So:\n\n    <think>\n    </think>\n\n" + more})
    expect_parts(parse_thinking(thought + "\n</think>\n\nYes."), {thought, "Yes."});
  ReplyParser parser({.in_reasoning = true});
  parser.push("```\nx");
  parser.expect_closing();
  expect_parts(summary(parser.push("\n</think>\n\n```\ny")), {"", "```\ny"});
}

TEST(ReplyParser, StopStringsMatchOnlyTheAnswer) {
  const auto stopped = [](const std::string& text, bool split = true) {
    return parse(text, {.in_reasoning = true, .split_reasoning = split, .tools = kTools}, false,
                 {"Stop:", "</"});
  };
  expect_parts(stopped("Stop: later.\n</think>\n\nIt is 42. Stop: no\n" + kRead),
               {"Stop: later.", "It is 42. "});
  expect_parts(stopped("Stop:</think>A. Stop:", false), {"", "Stop:</think>A. "});
  expect_parts(stopped("</think>St\n" + call("read", {{"path", "Stop:"}})),
               {"", "St", R"(read{"path":"Stop:"})"});
}

TEST(ReplyParser, NeverDeliversACallThatIsCutOff) {
  const std::string text = call("write", {{"path", "a"}, {"content", "b\nc"}});
  for (size_t size = text.find('\n'); size < text.find("\n</tool_call>"); ++size)
    expect_parts(parse("So.\n\n" + text.substr(0, size), {.tools = kTools}, true), {"", "So."});
  const std::string half = text.substr(0, text.find("\nc"));
  expect_parts(parse(kRead + "\n" + half, {.tools = kTools}, true), {"", "", kReadResult});
  expect_parts(parse(half), {"", half});
}

TEST(ReplyParser, KeepsAFileByteForByte) {
  for (const std::string& file : Strings{
           "    if x:\n\t\ty()  \n", "\n\n", "", "\n", "&amp; \\n \\ \" \x01 é\r\n", "a </parameter> b",
           "</think>\n<think>", "x\n</function>\ny\n</tool_call>\nz", "<parameter=other>\n<parameter=path>\n",
           "<p>a</parameter>", "<parameter>\n<name>x</name>\n</parameter>", kRead,
           "Say\n" + call("f", {{"n", "1"}, {"x", "2"}}) + "\nto call."})
    expect_parts(parse(call("write", {{"path", "a"}, {"content", file}})),
                 {"", "", R"(write{"path":"a","content":")" + json_escaped(file) + "\"}"});
  EXPECT_EQ(json_escaped("\"\\\n\r\t\x01é"), R"(\"\\\n\r\t\u0001é)");
}

TEST(ReplyParser, TheSchemaDecidesTheType) {
  const std::string digits(70, '1');
  const std::vector<Strings> cases = {
      {"n", "7", "7"},
      {"n", " -7.0 ", "-7"},
      {"n", "\"7\"", "7"},
      {"n", "soon", "\"soon\""},
      {"n", "7.5", "\"7.5\""},
      {"n", digits, digits},
      {"x", "2000", "2000"},
      {"x", "0.10", "0.10"},
      {"x", "NaN", "\"NaN\""},
      {"on", "True", "true"},
      {"on", "FALSE", "false"},
      {"on", "1", "\"1\""},
      {"id", "007", "\"007\""},
      {"id", "{\"a\":1}", R"("{\"a\":1}")"},
      {"id", "null", "\"null\""},
      {"rows", R"([{"k": false, "v": null}])", R"([{"k":false,"v":null}])"},
      {"rows", R"([{'k': True, 'v': 'it\'s "None"',},])", R"([{"k":true,"v":"it's \"None\""}])"},
      {"rows", "[\"a\nb\\d\"]", R"(["a\nb\\d"])"},
      {"rows", "[1, 2", "\"[1, 2\""},
      {"a", "[\"x\"]", "[\"x\"]"},
      {"b", "None", "null"},
      {"b", "null", "null"},
      {"c", "{\"y\":2}", "{\"y\":2}"},
      {"d", "12", "\"12\""},
      {"d", "None", "null"},
      {"d", "", "\"\""},
      {"e", "1", "\"1\""},
      {"g", "1", "1"},
      {"g", "true", "\"true\""},
      {"g", digits, '"' + digits + '"'},
      {"any", "[1]", "[1]"},
      {"any", "\"a\"", R"("\"a\"")"},
      {"cycle", "None", "null"}};
  for (const Strings& one : cases)
    expect_parts(parse(call("f", {{one[0], one[1]}})), {"", "", "f{\"" + one[0] + "\":" + one[2] + "}"});
}

TEST(ReplyParser, ReadsSeveralCallsOrOnlyTheFirst) {
  const std::string text = "A.\n\n" + kRead + "\n" + call("ping") + "\n" + call("undeclared", {{"n", "1"}});
  expect_parts(parse(text + "\nB."), {"", "A.\n\nB.", kReadResult, "ping{}", R"(undeclared{"n":1})"});
  expect_parts(parse(text, {.tools = kTools, .parallel_calls = false}), {"", "A.", kReadResult});
}

TEST(ReplyParser, HoldsALongCallBackOrStreamsItWithoutDelay) {
  for (const bool streamed : {false, true}) {
    ReplyParser parser({.tools = kTools, .stream_arguments = streamed});
    const std::vector<ReplyEvent> start = parser.push("<tool_call>\n<function=write>\n<parameter=content>\n");
    ASSERT_EQ(start.size(), streamed ? 2 : 0);
    EXPECT_EQ(parser.push("a").size(), streamed ? 1 : 0);
    const std::vector<ReplyEvent> expected(streamed ? 1 : 0, {Kind::kArguments, " <b"});
    for (int i = 0; i < 3000; ++i) ASSERT_EQ(parser.push(" <b"), expected);
    parser.push("\n</parameter>\n</function>\n");
    EXPECT_EQ(parser.calls().size(), 1);
  }
}

TEST(ReplyParser, AnyCuttingOfAnyTextGivesTheSameEvents) {
  const Strings words = {"<tool_call>",
                         "</tool_call>",
                         "<function=read>",
                         "<function=f>",
                         "</function>",
                         "<parameter=path>",
                         "<parameter=d>",
                         "<parameter=rows>",
                         "</parameter>",
                         "<think>",
                         "</think>",
                         "\n",
                         "\n",
                         "\n",
                         "\n",
                         " ",
                         "\n    ",
                         "\n</think>\n\n",
                         "<function>",
                         "<parameter>",
                         "<",
                         "<function",
                         "é",
                         "[1,",
                         "]",
                         "{",
                         "}",
                         "\"",
                         "\\",
                         "None",
                         "`",
                         "\n```",
                         "\n```\n",
                         "</path>",
                         "<parameter=",
                         R"({"name":"f"})",
                         std::string(300, ' '),
                         std::string(70, 'x'),
                         kRead,
                         "<tool_call>\n<function=f>\n<parameter=d>\n"};
  std::mt19937 random(1);
  size_t calls = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (size_t count = random() % 24; count > 0; --count) text += words[random() % words.size()];
    const auto coin = [&] { return random() % 2 == 0; };
    ReplyFormat format{coin(), coin(), kTools, coin(), coin()};
    const bool cut_off = coin();
    const Strings stop(random() % 2, "None");
    const std::vector<ReplyEvent> whole = events_of(
        text, format, cut_off, [&] { return text.size(); }, stop);
    ASSERT_TRUE(events_of(
                    text, format, cut_off, [&] { return 1 + random() % 12; }, stop) == whole)
        << text;
    format.stream_arguments = !format.stream_arguments;
    const Strings parts = summary(whole);
    ASSERT_EQ(summary(events_of(
                  text, format, cut_off, [] { return size_t{1}; }, stop)),
              parts)
        << text;
    for (size_t i = 0; i + 1 < whole.size(); ++i) {
      if (whole[i + 1].kind != Kind::kCallEnd) continue;
      ASSERT_NO_THROW(parse_json(whole[i].text, "The call")) << text;
      ++calls;
    }
  }
  EXPECT_GT(calls, 500);
}

TEST(ReplyParser, KeepsTheLineBreaksAtWhichAReplyIsContinued) {
  const auto parts = [](std::string_view text, const ReplyFormat& format) {
    return summary(events_of(text, format, false, [] { return size_t{1}; }));
  };
  const std::string_view text = "\n\nSo.\n</think>\n\nYes.";
  EXPECT_EQ(parts(text, {.in_reasoning = true}), (Strings{"So.", "Yes."}));
  EXPECT_EQ(parts(text, {.in_reasoning = true, .continues_reasoning = true}), (Strings{"\n\nSo.", "Yes."}));
  EXPECT_EQ(parts("\n\nYes.", {}), (Strings{"", "\n\nYes."}));
}

}  // namespace
}  // namespace quoll
