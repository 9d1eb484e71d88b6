// The length of replies, and the chat template.
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "cli/flags/groups.h"
#include "text/json.h"

namespace quoll::flags {
namespace {

void set_template(Options& options, const Value& value) {
  // llama-server also takes names here, and "chatml" as a template would be the whole prompt.
  if (value.text.find("{{") == std::string::npos) refuse(value, "the source of a Jinja template");
  options.engine.chat_template = value.text;
}

void merge_template_variables(Options& options, const Value& value) {
  const Json added = parse_json(value.text, value.source);
  if (!added.is_object()) refuse(value, R"(a JSON object, such as '{"enable_thinking":false}')");
  std::string& variables = options.engine.chat_template_kwargs;
  Json merged = variables.empty() ? Json::object() : parse_json(variables, value.source);
  merged.update(added);
  variables = merged.dump();
}

void set_effort(Options& options, const Value& value) {
  if (nonempty(value) == "default") return;
  const nlohmann::ordered_json variables{{"reasoning_effort", value.text}};
  merge_template_variables(
      options,
      {value.source, variables.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace)});
  if (value.text == "none") options.engine.thinking = false;
}

void set_preserve(Options& options, const Value& value) {
  merge_template_variables(options,
                           {value.source, fmt::format(R"({{"preserve_thinking":{}}})", value.boolean())});
}

void require_jinja(Options& /*options*/, const Value& value) {
  if (!value.boolean())
    throw Error(Code::kInvalidInput,
                "{} cannot be honoured: Quoll always renders a Jinja template. Remove it.", value.source);
}

}  // namespace

Groups replies_flags() {
  // clang-format off
  return {
    {"Replies", kGenerating, {
      {{"-n", "--predict", "--n-predict"}, "TOKENS", "LLAMA_ARG_N_PREDICT",
       "The longest reply, for requests that give no length. Default: -1, no limit.",
       [](O o, V v) { o.engine.max_tokens = count_or_default(v, 0, kMaxTokenCount); }},
      {{"--ignore-eos"}, "", "LLAMA_ARG_IGNORE_EOS",
       "Never choose a token that ends the reply.",
       [](O o, V v) { o.engine.ignore_eos = v.boolean(); }},
    }},
    {"Chat template", kGenerating, {
      {{"--chat-template"}, "JINJA", "LLAMA_ARG_CHAT_TEMPLATE",
       "The source of a template to use in place of the model's.",
       set_template},
      {{"--chat-template-file"}, "PATH", "LLAMA_ARG_CHAT_TEMPLATE_FILE",
       "The same, from a file.",
       [](O o, V v) { set_template(o, {v.source + " " + v.text, read_text_file(nonempty(v))}); }},
      {{"--chat-template-kwargs"}, "JSON", "LLAMA_ARG_CHAT_TEMPLATE_KWARGS",
       "An object of variables for the template. Repeats merge.",
       merge_template_variables},
      {{"-rea", "--reasoning"}, "MODE", "LLAMA_ARG_REASONING",
       "Whether the model thinks first: on, off or auto. Default: auto, as the template decides.",
       [](O o, V v) { o.engine.thinking = choice<std::optional<bool>>(v, {{"on", true}, {"off", false}, {"auto", std::nullopt}}); }},
      {{"--reasoning-effort"}, "LEVEL", "LLAMA_ARG_REASONING_EFFORT",
       "The template's reasoning_effort; none turns thinking off.",
       set_effort},
      {{"--reasoning-preserve"}, "", "LLAMA_ARG_REASONING_PRESERVE",
       "Keep the thinking of earlier turns in the prompt.",
       set_preserve},
      {{"--jinja"}, "", "LLAMA_ARG_JINJA",
       "Changes nothing: the template is always Jinja.",
       require_jinja},
    }},
  };
  // clang-format on
}

}  // namespace quoll::flags
