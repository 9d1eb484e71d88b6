// The routes that generate text: OpenAI's chat and text completions, and llama-server's own.

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/error.h"
#include "engine/reasoning_splitter.h"
#include "server/api.h"
#include "server/choices.h"
#include "server/replies.h"
#include "server/requests.h"

namespace quoll {
namespace {

bool hit_limit(StopReason reason) {
  return reason == StopReason::kMaxTokens || reason == StopReason::kContextFull;
}

// Whether a stream reports how much of the prompt has been read: after each chunk, the last included.
bool shows_progress(const GenerationFields& fields, const Update& update) {
  return fields.return_progress && update.usage.prompt_tokens > 0 && update.usage.generated_tokens <= 1;
}

// What OpenAI's two shapes share: the object around the choices, and the order of a stream's chunks.
class OpenAiWriter {
 public:
  OpenAiWriter(const Api& api, const GenerationFields& fields, Exchange& exchange, const char* id_prefix,
               const char* object)
      : tokenizer_(api.engine.tokenizer()),
        fields_(fields),
        exchange_(exchange),
        head_{{"id", random_id(id_prefix)},
              {"object", object},
              {"created", unix_time()},
              {"model", api.model_name},
              {"system_fingerprint", kBuildName}} {}

  // One of "choices", with `payload` under `key`.
  std::string choice(size_t index, const char* key, Json payload, std::span<const GeneratedToken> tokens = {},
                     std::optional<StopReason> stop = {}) const {
    const Json reason = stop ? Json(hit_limit(*stop) ? "length" : "stop") : Json();
    const bool with_logprobs = fields_.request.logprobs && !tokens.empty();
    return with_member(
        to_text({{"index", index}, {key, std::move(payload)}, {"finish_reason", reason}}), "logprobs",
        with_logprobs ? with_member("{}", "content", logprobs_text(tokens, tokenizer_)) : "null");
  }

  void respond(Choices& choices, const std::function<std::string(size_t, const Update&)>& describe) {
    std::string list;
    for (size_t i = 0; i < choices.size(); ++i) list += (i == 0 ? "" : ",") + describe(i, choices.collect(i));
    exchange_.respond(200, wrap(list, totals(choices)));
  }

  void send(const std::string& choice) { exchange_.send_event(wrap(choice, Json::object())); }

  // Streams one reply. `payload` turns an update into the value of `key`; `nothing` is its empty form.
  void stream(Choices& choices, size_t index, const char* key, const Json& nothing,
              const std::function<Json(const Update&)>& payload) {
    choices.follow(index, [&](const Update& update, bool keep_alive) {
      Json extras = Json::object();
      if (shows_progress(fields_, update)) extras["prompt_progress"] = progress_json(update.usage);
      Json value = payload(update);
      // Text that the payload holds back may be held for long, so it too gets a chunk.
      if (keep_alive || !extras.empty() || !update.text.empty() || value != nothing ||
          (fields_.request.logprobs && !update.tokens.empty())) {
        if (fields_.timings_per_token) extras["timings"] = timings_json(update.usage);
        exchange_.send_event(wrap(choice(index, key, std::move(value), update.tokens), extras));
      }
      if (!update.stop) return;
      const bool last_chunk = index + 1 == choices.size() && !fields_.include_usage;
      exchange_.send_event(
          wrap(choice(index, key, nothing, {}, update.stop),
               last_chunk ? Json{{"timings", timings_json(choices.usage())}} : Json::object()));
    });
  }

  void end_stream(const Choices& choices) {
    if (fields_.include_usage) exchange_.send_event(wrap("", totals(choices)));
    exchange_.send_event("[DONE]");
  }

 private:
  static Json totals(const Choices& choices) {
    return {{"usage", usage_json(choices.usage())}, {"timings", timings_json(choices.usage())}};
  }

  std::string wrap(const std::string& choices, const Json& extras) const {
    Json object = head_;
    object.update(extras);
    return with_member(to_text(object), "choices", "[" + choices + "]");
  }

  const Tokenizer& tokenizer_;
  const GenerationFields& fields_;
  Exchange& exchange_;
  const Json head_;
};

// A reply's tool calls would come back as text, and an agent would take that for the answer.
void refuse_tools(const Fields& body) {
  const Json* choice = body.find("tool_choice");
  if (choice != nullptr && *choice == "none") return;
  if (!body.array("tools").empty() || !body.array("functions").empty())
    throw Error(Code::kUnsupported,
                "Quoll does not support tool calls. Leave out \"tools\", or set "
                "\"tool_choice\" to \"none\".");
}

bool splits_reasoning(const Api& api, const Fields& body) {
  const std::optional<std::string> format = body.string("reasoning_format");
  if (!format) return api.split_reasoning;
  if (*format != "auto" && *format != "deepseek" && *format != "none")
    body.reject("reasoning_format", "auto, deepseek or none");
  return *format != "none";
}

// The fields that the native route's chunks and its final answer share.
Json native_chunk(size_t index, const Update& update, bool with_tokens) {
  Json tokens = Json::array();
  if (with_tokens)
    for (const GeneratedToken& token : update.tokens) tokens.push_back(token.token);
  return {{"index", index},
          {"content", update.text},
          {"tokens", std::move(tokens)},
          {"stop", false},
          {"id_slot", -1},
          {"tokens_predicted", update.usage.generated_tokens},
          {"tokens_evaluated", update.usage.prompt_tokens}};
}

Json native_ending(const Api& api, const Request& request, std::span<const Token> prompt, const Update& last,
                   bool has_new_line) {
  const Usage& usage = last.usage;
  const char* type = hit_limit(*last.stop) ? "limit" : *last.stop == StopReason::kEndToken ? "eos" : "word";
  return {{"stop", true},
          {"model", api.model_name},
          {"generation_settings", settings_json(request)},
          {"prompt", api.engine.tokenizer().decode(prompt)},
          {"has_new_line", has_new_line},
          {"truncated", *last.stop == StopReason::kContextFull},
          {"stop_type", type},
          {"stopping_word", last.stop_string},
          // The last token chosen is never computed.
          {"tokens_cached", usage.prompt_tokens + std::max<size_t>(usage.generated_tokens, 1) - 1},
          {"timings", timings_json(usage)}};
}

}  // namespace

void complete_chat(const Api& api, const Fields& body, Exchange& exchange) {
  refuse_tools(body);
  const GenerationFields fields = read_generation_fields(body, api.engine);
  const bool split = splits_reasoning(api, body);
  const ChatPrompt prompt = api.engine.render(read_conversation(body));
  Choices choices(api.engine, fields, {prompt.tokens}, exchange);
  OpenAiWriter writer(api, fields, exchange, "chatcmpl-",
                      fields.stream ? "chat.completion.chunk" : "chat.completion");
  const auto separate = [&](ReasoningSplitter& splitter, const Update& update) {
    return split ? splitter.push(update.text, update.stop.has_value()) : ReplyText{.content = update.text};
  };

  if (!fields.stream)
    return writer.respond(choices, [&](size_t index, const Update& reply) {
      ReasoningSplitter splitter(prompt.in_reasoning);
      const ReplyText text = separate(splitter, reply);
      Json message{{"role", "assistant"}, {"content", text.content}};
      if (!text.reasoning.empty()) message["reasoning_content"] = text.reasoning;
      return writer.choice(index, "message", std::move(message), reply.tokens, reply.stop);
    });

  exchange.start_events();
  for (size_t index = 0; index < choices.size(); ++index) {
    writer.send(writer.choice(index, "delta", {{"role", "assistant"}, {"content", nullptr}}));
    ReasoningSplitter splitter(prompt.in_reasoning);
    writer.stream(choices, index, "delta", Json::object(), [&](const Update& update) {
      const ReplyText text = separate(splitter, update);
      Json delta = Json::object();
      if (!text.reasoning.empty()) delta["reasoning_content"] = text.reasoning;
      if (!text.content.empty()) delta["content"] = text.content;
      return delta;
    });
  }
  writer.end_stream(choices);
}

void complete_text(const Api& api, const Fields& body, Exchange& exchange) {
  const GenerationFields fields = read_generation_fields(body, api.engine);
  Choices choices(api.engine, fields, read_prompts(body, api.engine), exchange);
  OpenAiWriter writer(api, fields, exchange, "cmpl-", "text_completion");

  if (!fields.stream)
    return writer.respond(choices, [&](size_t index, const Update& reply) {
      return writer.choice(index, "text", reply.text, reply.tokens, reply.stop);
    });

  exchange.start_events();
  for (size_t index = 0; index < choices.size(); ++index)
    writer.stream(choices, index, "text", "", [](const Update& update) { return Json(update.text); });
  writer.end_stream(choices);
}

void complete_native(const Api& api, const Fields& body, Exchange& exchange) {
  const GenerationFields fields = read_generation_fields(body, api.engine);
  const bool return_tokens = body.boolean("return_tokens").value_or(false);
  const std::vector<std::vector<Token>> prompts = read_prompts(body, api.engine);
  Choices choices(api.engine, fields, prompts, exchange);

  const auto ending = [&](size_t index, const Update& last, bool has_new_line) {
    return native_ending(api, fields.request, prompts[index / fields.choices], last, has_new_line);
  };
  const auto text_of = [&](const Json& object, const Update& update) {
    if (!fields.request.logprobs || update.tokens.empty()) return to_text(object);
    return with_member(to_text(object), "completion_probabilities",
                       logprobs_text(update.tokens, api.engine.tokenizer()));
  };

  if (!fields.stream) {
    std::string list;
    for (size_t index = 0; index < choices.size(); ++index) {
      const Update reply = choices.collect(index);
      Json object = native_chunk(index, reply, return_tokens);
      object.update(ending(index, reply, reply.text.find('\n') != std::string::npos));
      list += (index == 0 ? "" : ",") + text_of(object, reply);
    }
    if (choices.size() > 1) list = "[" + list + "]";
    return exchange.respond(200, list);
  }

  exchange.start_events();
  for (size_t index = 0; index < choices.size(); ++index) {
    bool has_new_line = false;
    choices.follow(index, [&](const Update& update, bool keep_alive) {
      has_new_line = has_new_line || update.text.find('\n') != std::string::npos;
      if (keep_alive || shows_progress(fields, update) || !update.tokens.empty()) {
        Json chunk = native_chunk(index, update, true);
        if (shows_progress(fields, update)) chunk["prompt_progress"] = progress_json(update.usage);
        if (fields.timings_per_token) chunk["timings"] = timings_json(update.usage);
        exchange.send_event(text_of(chunk, update));
      }
      if (!update.stop) return;
      Json last = native_chunk(index, {.usage = update.usage}, false);
      last.update(ending(index, update, has_new_line));
      exchange.send_event(to_text(last));
    });
  }
}

}  // namespace quoll
