// OpenAI's Responses API.

#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/error.h"
#include "server/api/api.h"
#include "server/api/chat_request.h"
#include "server/api/choices.h"
#include "server/api/replies.h"
#include "server/api/responses_request.h"

namespace quoll {
namespace {

using Kind = ReplyEvent::Kind;

// The text of a free-text tool. The model may have given its one parameter another name.
std::string custom_input(const std::string& arguments) {
  const Json values = Json::parse(arguments);
  if (values.empty()) return {};
  const Json& input = values.contains("input") ? values["input"] : values.front();
  return input.is_string() ? input.get<std::string>() : to_text(input);
}

// Builds the response's items, and reports each step if the reply is streamed.
class ResponseWriter {
 public:
  ResponseWriter(const RequestContext& api, const Fields& body, const ResponsesRequest& request,
                 const GenerationFields& generation, Exchange& exchange)
      : request_(request), exchange_(exchange), stream_(generation.stream) {
    const Request& settings = generation.request;
    const auto given = [&](const char* key, const Json& fallback) {
      const Json* value = body.find(key);
      return value != nullptr ? *value : fallback;
    };
    response_ = {{"id", random_id("resp_")},
                 {"object", "response"},
                 {"created_at", unix_time()},
                 {"status", "in_progress"},
                 {"model", api.model_name},
                 {"output", Json::array()},
                 {"error", nullptr},
                 {"incomplete_details", nullptr},
                 {"usage", nullptr},
                 {"store", false},
                 {"temperature", settings.sampling.temperature},
                 {"top_p", settings.sampling.top_p},
                 {"max_output_tokens", given("max_output_tokens", nullptr)},
                 {"metadata", given("metadata", Json::object())},
                 {"parallel_tool_calls", request.chat.parallel_calls},
                 {"tool_choice", given("tool_choice", "auto")},
                 {"tools", Json::array()}};
    add_warnings(response_, settings.warnings);
    // The tools are left out of the events that only keep the stream alive.
    opening_ = response_;
    response_["tools"] = body.array("tools");
    response_["instructions"] = given("instructions", nullptr);
    if (stream_) exchange_.start_events();
    send("created", {{"response", opening_}});
    keep_alive();
  }

  void add(const ReplyEvent& event) {
    switch (event.kind) {
      case Kind::kReasoning:
      case Kind::kContent:
        if (open_ != event.kind) open_text(event.kind);
        text_ += event.text;
        return send_text("delta", "delta", event.text);
      case Kind::kCallStart: return open_call(request_.called(event.text));
      case Kind::kArguments:
        text_ += event.text;
        if (!is_custom()) send_of_item("function_call_arguments.delta", {{"delta", event.text}});
        return;
      case Kind::kCallEnd: return close_call();
    }
  }

  void keep_alive() { send("in_progress", {{"response", opening_}}); }

  void finish(const Update& reply) {
    const Usage& usage = reply.usage;
    add_warnings(response_, reply.warnings);
    const bool cut = reply.finish == FinishReason::kLimit;
    const char* status = cut ? "incomplete" : "completed";
    close_text(status);
    response_.update(
        {{"status", status},
         {"usage",
          {{"input_tokens", usage.prompt_tokens},
           {"input_tokens_details", {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
           {"output_tokens", usage.generated_tokens},
           {"output_tokens_details", {{"reasoning_tokens", usage.reasoning_tokens}}},
           {"total_tokens", usage.prompt_tokens + usage.generated_tokens}}},
         {"timings", timings_json(usage)}});
    if (cut) response_["incomplete_details"] = {{"reason", "max_output_tokens"}};
    if (!stream_) return exchange_.respond(200, to_text(response_));
    send(status, {{"response", response_}});
  }

  void fail(const char* message) {
    response_.update({{"status", "failed"}, {"error", {{"code", "server_error"}, {"message", message}}}});
    send("failed", {{"response", response_}});
  }

 private:
  void send(const std::string& type, const Json& fields) {
    if (!stream_) return;
    const std::string name = "response." + type;
    Json event{{"type", name}, {"sequence_number", sequence_++}};
    event.update(fields);
    exchange_.send_event(to_text(event), name);
  }

  size_t index() const { return response_.at("output").size(); }
  bool is_custom() const { return item_.contains("input"); }

  void send_of_item(const std::string& type, Json fields) {
    fields.update({{"item_id", item_["id"]}, {"output_index", index()}});
    send(type, fields);
  }

  void send_text(const std::string& step, const char* key, const std::string& text) {
    Json fields{{"content_index", 0}, {key, text}};
    if (open_ == Kind::kContent) fields["logprobs"] = Json::array();
    send_of_item((open_ == Kind::kContent ? "output_text." : "reasoning_text.") + step, std::move(fields));
  }

  Json part() const {
    if (open_ == Kind::kReasoning) return {{"type", "reasoning_text"}, {"text", text_}};
    return {{"type", "output_text"}, {"text", text_}, {"annotations", Json::array()}};
  }

  void open_item(Kind kind, Json item) {
    close_text("completed");
    open_ = kind;
    text_.clear();
    item_ = std::move(item);
    item_["status"] = "in_progress";
    send("output_item.added", {{"output_index", index()}, {"item", item_}});
  }

  void close_item(const char* status) {
    item_["status"] = status;
    send("output_item.done", {{"output_index", index()}, {"item", item_}});
    response_["output"].push_back(std::exchange(item_, {}));
    open_.reset();
  }

  void open_text(Kind kind) {
    Json item = kind == Kind::kReasoning
                    ? Json{{"id", random_id("rs_")}, {"type", "reasoning"}, {"summary", Json::array()}}
                    : Json{{"id", random_id("msg_")}, {"type", "message"}, {"role", "assistant"}};
    item["content"] = Json::array();
    open_item(kind, std::move(item));
    send_of_item("content_part.added", {{"content_index", 0}, {"part", part()}});
  }

  // A call that was cut off is never closed, since Codex runs every call that is.
  void close_text(const char* status) {
    if (open_ != Kind::kReasoning && open_ != Kind::kContent) return;
    send_text("done", "text", text_);
    send_of_item("content_part.done", {{"content_index", 0}, {"part", part()}});
    item_["content"].push_back(part());
    close_item(status);
  }

  void open_call(const ResponsesTool& tool) {
    Json item{{"id", random_id(tool.custom ? "ctc_" : "fc_")},
              {"type", tool.custom ? "custom_tool_call" : "function_call"},
              {"call_id", random_id("call_")},
              {"name", tool.name},
              {tool.custom ? "input" : "arguments", ""}};
    if (!tool.space.empty()) item["namespace"] = tool.space;
    open_item(Kind::kCallStart, std::move(item));
  }

  void close_call() {
    if (is_custom()) {
      item_["input"] = custom_input(text_);
      send_of_item("custom_tool_call_input.delta", {{"delta", item_["input"]}});
      send_of_item("custom_tool_call_input.done", {{"input", item_["input"]}});
    } else {
      item_["arguments"] = text_;
      send_of_item("function_call_arguments.done", {{"name", item_["name"]}, {"arguments", text_}});
    }
    close_item("completed");
  }

  const ResponsesRequest& request_;
  Exchange& exchange_;
  const bool stream_;
  Json response_, opening_;
  size_t sequence_ = 0;

  std::optional<Kind> open_;
  Json item_;
  std::string text_;  // of the open item
};

}  // namespace

void create_response(const RequestContext& api, const Fields& body, Exchange& exchange) {
  const Json native = responses_native_fields(body);
  const ResponsesRequest request = read_responses_request(body, Fields(native));
  const GenerationFields fields = read_chat_fields(Fields(native), api, request.chat);
  Choices choices(api.engine, fields, {fields.request.prompt}, exchange);
  ResponseWriter writer(api, body, request, fields, exchange);
  Update reply;
  try {
    reply = choices.follow_events([&](const ReplyEvent& event) { writer.add(event); },
                                  [&] { writer.keep_alive(); });
  } catch (const std::exception& error) {
    writer.fail(error.what());
    throw;
  }
  writer.finish(reply);
}

void count_response_tokens(const RequestContext& api, const Fields& body, Exchange& exchange) {
  const Json native = responses_native_fields(body);
  const ChatPrompt prompt = api.render(read_responses_request(body, Fields(native)).chat.conversation);
  exchange.respond(200, input_tokens_text(prompt.tokens.size()));
}

}  // namespace quoll
