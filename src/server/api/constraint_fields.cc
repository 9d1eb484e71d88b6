// The half of sampling_fields.h that compiles grammars.
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "chat/output_format.h"
#include "grammar/gbnf.h"
#include "server/api/sampling_fields.h"

namespace quoll {
namespace {

constexpr size_t kMaxTriggers = 64;
constexpr size_t kMaxTriggerBytes = 256;

// Null if the answer is free text.
const Json* read_schema(const Fields& body) {
  static const Json kAnyObject = {{"type", "object"}};
  if (const std::optional<Fields> format = body.object("response_format")) {
    const std::string type = format->string("type").value_or("text");
    if (type == "json_object" || type == "json_schema") {
      const std::optional<Fields> named = format->object("json_schema");
      if (const Json* schema = named ? named->find("schema") : format->find("schema")) return schema;
      if (type == "json_schema") format->reject("json_schema", "an object with a \"schema\"");
      if (body.find("json_schema") == nullptr) return &kAnyObject;
    } else if (type != "text") {
      format->reject("type", "text, json_object or json_schema");
    }
  }
  return body.find("json_schema");
}

// llama-server's types 0 and 1 are a token and a word; the others are regular expressions.
std::vector<std::string> read_triggers(const Fields& body) {
  if (!body.boolean("grammar_lazy").value_or(false)) return {};
  const size_t count = body.array("grammar_triggers").size();
  if (count == 0 || count > kMaxTriggers)
    body.reject("grammar_triggers",
                fmt::format("1 to {} triggers when \"grammar_lazy\" is true", kMaxTriggers));
  std::vector<std::string> words;
  for (size_t i = 0; i < count; ++i) {
    const Fields trigger = body.element("grammar_triggers", i);
    if (trigger.integer("type").value_or(1) > 1)
      trigger.reject("type", "0 or 1: a trigger is a word, not a pattern");
    words.push_back(trigger.string("value").value_or(""));
    if (words.back().empty() || words.back().size() > kMaxTriggerBytes)
      trigger.reject("value", fmt::format("a word of 1 to {} bytes", kMaxTriggerBytes));
  }
  return words;
}

// The result points into `tools`.
std::vector<CallableFunction> callable_functions(const std::vector<Json>& tools, const std::string& only) {
  std::vector<CallableFunction> functions;
  for (const Json& tool : tools) {
    const Fields outer(tool, "tools[]");
    const Fields function = outer.object("function").value_or(outer);
    const std::string name = function.string("name").value_or("");
    if (!name.empty() && (only.empty() || name == only))
      functions.push_back({name, function.find("parameters")});
  }
  return functions;
}

CompiledFormat compile(const Json* schema, const OutputConstraints& constraints, bool must_call) {
  std::vector<Json> tools;
  for (const std::string& tool : constraints.tools) tools.push_back(parse_json(tool, "A tool"));
  const OutputFormat format{.schema = must_call ? nullptr : schema,
                            .functions = callable_functions(tools, constraints.function),
                            .parallel_calls = constraints.parallel_calls && constraints.function.empty()};
  if (must_call && format.functions.empty())
    throw Error(Code::kInvalidInput,
                "\"tool_choice\" demands a call, but \"tools\" declares no function{}. Add it.",
                constraints.function.empty() ? "" : fmt::format(" \"{:.80}\"", constraints.function));
  return compile_format(format);
}

}  // namespace

void read_constraint_fields(const Fields& body, const Engine& engine, const OutputConstraints& constraints,
                            Request& request) {
  const Json* schema = constraints.schema != nullptr ? constraints.schema : read_schema(body);
  const bool must_call = constraints.required || !constraints.function.empty();

  if (const std::string gbnf = body.string("grammar").value_or(""); !gbnf.empty()) {
    if (schema != nullptr || must_call || !constraints.tools.empty())
      body.reject("grammar", "left out of a request that has a JSON schema or tools");
    request.grammar = compile_gbnf(gbnf, &engine.tokenizer());
    request.grammar_triggers = read_triggers(body);
    request.warnings.clear();
  } else if (schema != nullptr || must_call) {
    CompiledFormat format = compile(schema, constraints, must_call);
    for (const std::string& warning : format.warnings) spdlog::warn("{}", warning);
    request.grammar = std::move(format.grammar);
    request.warnings = std::move(format.warnings);
  }
}

}  // namespace quoll
