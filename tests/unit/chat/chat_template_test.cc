#include "chat/chat_template.h"

#include "formats/metadata.h"
#include "text/support.h"

namespace quoll {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

Prompt render(const std::string& source, const Json& variables = nullptr) {
  return ChatTemplate(source, "t.jinja").render(Json::array(), nullptr, false, variables);
}

std::string refusal_of(const std::string& source, const Json& variables = nullptr) {
  return failure_of(Code::kInvalidInput, [&] { render(source, variables); });
}

// The user's spans go in «».
std::string marked(const Prompt& prompt) {
  std::string text;
  for (const Span& span : prompt) text += span.author == Author::kUser ? "«" + span.text + "»" : span.text;
  return text;
}

TEST(Jinja, RendersAndFailsAsJinja2Does) {
  const Json recorded = read_recorded("jinja2.json");
  ASSERT_FALSE(recorded["cases"].empty());
  for (const Json& entry : recorded["cases"]) {
    const std::string source = entry["source"];
    SCOPED_TRACE(source);
    if (entry.contains("output")) {
      EXPECT_EQ(joined_text(render(source, recorded["variables"])), entry["output"].get<std::string>());
    } else {
      EXPECT_THAT(refusal_of(source, recorded["variables"]), HasSubstr("line 1"));
    }
  }
}

TEST(Jinja, WindowsLineEndingsRenderAsUnixOnes) {
  EXPECT_EQ(joined_text(render("{% if true %}\r\na\r\n{{ 'b\r\nc' }}{% endif %}\r\nd\r\n")), "a\nb\ncd");
}

TEST(Jinja, EveryByteKeepsItsAuthor) {
  const Json variables = {{"u", " a,b\n"}, {"d", {{"k", "v"}}}};
  const std::pair<const char*, const char*> cases[] = {
      {"{{ '<' + u + '>' ~ 1 }}", "<« a,b\n»>1"},
      {"{{ (' x' + u) | trim }}", "x« a,b»"},
      {"{{ ('x' + u + 'y').split(',') | join('|') }}", "x« a»|«b\n»y"},
      {"{{ u.replace(',', 'X') }} {{ 'xyz'.replace('y', d.k) }}", "« a»X«b\n» x«v»z"},
      {"{{ ('x' + u)[:3] }} {{ ('x' + d.k)[::-1] }} {{ u[1] }}", "x« a» «v»x «a»"},
      {"{{ [u, 'x', d] | tojson }}", R"(["« a,b\n»", "x", {"«k»": "«v»"}])"},
      {"{{ [d, 'x'] }}", "[{'«k»': '«v»'}, 'x']"},
      {"{{ ('x' + d.k) | upper * 2 }}", "X«V»X«V»"},
      {"{{ (u + 'x') | indent(1) }}", "« a,b»\n x"},
      {"{% for k, v in d | items %}{{ k }}={{ v | string | safe }}{% endfor %}", "«k»=«v»"},
      {"{% macro m(a) %}[{{ a }}]{% endmacro %}{% set s %}{{ m(d.k) }}{% endset %}{{ s | trim }}", "[«v»]"},
      {"{{ strftime_now('x' + d.k) }}", "x«v»"},
  };
  for (const auto& [source, expected] : cases)
    EXPECT_EQ(marked(render(source, variables)), expected) << source;
}

TEST(Jinja, ErrorsGiveTheLineAndTheCause) {
  EXPECT_THAT(refusal_of("a\n{# b\n #}\n{{ 1 + }}"), AllOf(HasSubstr("t.jinja"), HasSubstr("line 4")));
  EXPECT_THAT(refusal_of("\n{% for x in y %}\n\n"), HasSubstr("line 2: the block has no 'endfor'"));
  EXPECT_THAT(refusal_of("\n{% include 'x' %}"),
              HasSubstr("line 2: Quoll does not support the tag 'include'"));
  EXPECT_THAT(refusal_of("\n\n{{ a.b }}\n"), HasSubstr("line 3: cannot look inside the undefined value 'a'"));
  EXPECT_THAT(refusal_of("\n{{ raise_exception('No ' ~ 1) }}"), EndsWith("line 2: No 1"));
  EXPECT_THAT(refusal_of("\n\xFF"), HasSubstr("line 2: byte 1 is not valid UTF-8"));
}

TEST(Jinja, DeepNestingIsRefusedOnASmallStack) {
  on_a_small_stack([] {
    for (const std::string& source : {
             "{{ " + repeated("(", 50'000) + " }}",
             "{{ " + repeated("f([", 50'000) + " }}",
             "{{ " + repeated("not ", 50'000) + "1 }}",
             "{{ " + repeated("-", 50'000) + "1 }}",
             "{{ 1" + repeated("+1", 50'000) + " }}",
             "{{ 1" + repeated("|trim", 50'000) + " }}",
             repeated("{% if 1 %}", 20'000),
             std::string("{% macro m() %}{% for x in [1] %}{{ m() }}{% endfor %}{% endmacro %}{{ m() }}"),
             std::string("{% macro m(a=m()) %}{% endmacro %}{{ m() }}"),
             std::string(
                 "{% set n = namespace() %}{% for i in range(999) %}{% set n.a = [n.a] %}{% endfor %}"),
         }) {
      EXPECT_THAT(refusal_of(source), HasSubstr("levels deep")) << source.substr(0, 40);
    }
    const auto nested = [](int depth) {
      return Json::parse(repeated(R"({"a": )", depth) + "1" + repeated("}", depth));
    };
    EXPECT_THAT(refusal_of("", nested(1000)), HasSubstr("levels deep"));

    // The deepest value, written out from the deepest call.
    const std::string source =
        "{% macro m(n) %}{{ m(n - 1) if n else a == a and a | string and a | tojson | length }}{% endmacro %}"
        "{{ m(60) }}";
    EXPECT_EQ(joined_text(render(source, nested(256))), "1786");
  });
}

TEST(Jinja, RunawayWorkIsRefused) {
  const std::string doubling = "{% set n = namespace(a='x') %}{% for i in range(99) %}";
  EXPECT_THAT(refusal_of(doubling + "{% set n.a = n.a + n.a %}{% endfor %}"), HasSubstr("64 MiB"));
  EXPECT_THAT(refusal_of(doubling + "{% set n.a = [n.a, n.a] %}{% endfor %}{{ n.a == n.a }}"),
              HasSubstr("steps"));
  EXPECT_THAT(
      refusal_of("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"),
      HasSubstr("steps"));
  EXPECT_THAT(refusal_of("{{ range(10 ** 12) }}"), HasSubstr("items"));
  EXPECT_THAT(refusal_of("{{ 9 ** 999999999 }}"), HasSubstr("64 bits"));
  EXPECT_THAT(refusal_of(std::string(2 << 20, 'x')), HasSubstr("1 MiB"));
}

TEST(ChatTemplate, VariablesCannotReplaceTheConversation) {
  EXPECT_EQ(
      joined_text(render("{{ messages }} {{ tools }} {{ a }}", {{"messages", 1}, {"tools", 2}, {"a", 3}})),
      "[] None 3");
  EXPECT_THAT(refusal_of("", Json::array()), HasSubstr("must be an object"));
}

using TemplateFiles = WithFolder;

TEST_F(TemplateFiles, EachPlaceIsReadAndTheJinjaFileComesFirst) {
  const auto source = [&] { return ChatTemplate::from_folder(folder).source(); };
  write("tokenizer_config.json", R"({"chat_template": null})");
  EXPECT_EQ(source(), ChatTemplate::built_in().source());
  write("chat_template.json", R"({"chat_template": "processor"})");
  EXPECT_EQ(source(), "processor");
  write("tokenizer_config.json", R"({"chat_template": "config"})");
  EXPECT_EQ(source(), "config");
  write("tokenizer_config.json",
        R"({"chat_template": [{"name": "rag", "template": "a"}, {"name": "default", "template": "b"}]})");
  EXPECT_EQ(source(), "b");
  write("chat_template.jinja", "\uFEFFfile");
  EXPECT_EQ(source(), "file");
}

TEST_F(TemplateFiles, ADamagedFileIsNamed) {
  write("tokenizer_config.json", R"({"chat_template": 5})");
  EXPECT_THAT(failure_of(Code::kBadFile, [&] { ChatTemplate::from_folder(folder); }),
              HasSubstr("tokenizer_config.json"));
}

TEST(ChatTemplate, AGgufFileGivesItsOwnOrTheBuiltInOne) {
  Metadata metadata("m.gguf");
  EXPECT_EQ(ChatTemplate::from_gguf(metadata).source(), ChatTemplate::built_in().source());
  metadata.set("tokenizer.chat_template", std::string("own"));
  EXPECT_EQ(ChatTemplate::from_gguf(metadata).source(), "own");
}

std::string built_in(const char* messages, const Json& variables = nullptr, const Json& tools = nullptr) {
  return marked(ChatTemplate::built_in().render(Json::parse(messages), tools, true, variables));
}

TEST(BuiltInTemplate, ThinksUnlessToldNotTo) {
  const char* messages = R"([{"role": "user", "content": [{"type": "text", "text": " Hi "}]}])";
  const std::string thinking = "<|im_start|>user\n«Hi»<|im_end|>\n<|im_start|>assistant\n<think>\n";
  EXPECT_EQ(built_in(messages), thinking);
  EXPECT_EQ(built_in(messages, {{"enable_thinking", false}}), thinking + "\n</think>\n\n");
}

TEST(BuiltInTemplate, WritesCallsAndResultsInTheFamilysFormat) {
  const std::string prompt = built_in(
      R"([{"role": "developer", "content": "S"}, {"role": "user", "content": "Q"},
          {"role": "assistant", "content": null, "reasoning_content": "R", "tool_calls": [
              {"function": {"name": "f", "arguments": {"a": "x", "b": [true]}}}, {"function": {"name": "g"}}]},
          {"role": "tool", "content": "1"}, {"role": "tool", "content": "2"}, {"role": "system", "content": "N"}])",
      nullptr, Json::parse(R"([{"name": "f"}])"));
  EXPECT_THAT(prompt, AllOf(StartsWith("<|im_start|>system\n# Tools"),
                            HasSubstr("<tools>\n{\"«name»\": \"«f»\"}\n</tools>")));
  EXPECT_THAT(prompt, EndsWith("\n\n«S»<|im_end|>\n"
                               "<|im_start|>user\n«Q»<|im_end|>\n"
                               "<|im_start|>assistant\n<think>\n«R»\n</think>\n\n"
                               "<tool_call>\n<function=«f»>\n<parameter=«a»>\n«x»\n</parameter>\n"
                               "<parameter=«b»>\n[true]\n</parameter>\n</function>\n</tool_call>\n"
                               "<tool_call>\n<function=«g»>\n</function>\n</tool_call><|im_end|>\n"
                               "<|im_start|>user\n<tool_response>\n«1»\n</tool_response>\n"
                               "<tool_response>\n«2»\n</tool_response><|im_end|>\n"
                               "<|im_start|>user\n«N»<|im_end|>\n"
                               "<|im_start|>assistant\n<think>\n"));
}

TEST(BuiltInTemplate, KeepsEarlierReasoningOnlyWhenAsked) {
  const char* messages = R"([{"role": "user", "content": "Q"},
      {"role": "assistant", "content": "<think>\nR\n</think>\n\nA"}, {"role": "user", "content": "P"}])";
  EXPECT_THAT(built_in(messages), HasSubstr("assistant\n«A»<|im_end|>"));
  EXPECT_THAT(built_in(messages, {{"preserve_thinking", true}}),
              HasSubstr("assistant\n<think>\n«R»\n</think>\n\n«A»<|im_end|>"));
}

}  // namespace
}  // namespace quoll
