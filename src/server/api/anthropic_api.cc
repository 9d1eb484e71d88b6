// Anthropic's Messages API.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/error.h"
#include "server/api/api.h"
#include "server/api/chat_request.h"
#include "server/api/choices.h"
#include "server/api/history/messages.h"
#include "server/api/replies.h"

namespace quoll {
namespace {

using Kind = ReplyEvent::Kind;

// Clients drop thinking that has no signature. Quoll checks none.
constexpr const char* kSignature = "cXVvbGw=";

Json native_fields_of(const Fields& body) {
  Json fields = native_fields(body, {"messages", "system", "tools"});
  const Json& stops = body.array("stop_sequences");
  if (!std::all_of(stops.begin(), stops.end(), [](const Json& stop) { return stop.is_string(); }))
    body.reject("stop_sequences", "an array of strings");
  if (!stops.empty()) fields["stop"] = stops;
  return fields;
}

// Of the edits that Anthropic would make to the history, only the keeping of thinking has a counterpart.
void read_context_edits(const Fields& management, Conversation& conversation) {
  for (const Fields& edit : elements(management, "edits")) {
    const std::string type = edit.required_string("type");
    const Json* keep = edit.find("keep");
    if (!type.starts_with("clear_thinking")) {
      conversation.warnings.add(
          fmt::format("The edit {} is not made: the model reads the whole conversation.", quoted_name(type)));
      continue;
    }
    const bool keeps_more =
        keep != nullptr && (keep->is_string() || edit.object("keep")->integer("value") != 1);
    conversation.variables["preserve_thinking"] = keeps_more ? "true" : "false";
  }
}

// These would get an ordinary answer, where the client expects a summary or earlier turns to be recalled.
void refuse_held_state(const Fields& body) {
  if (body.find("compaction") != nullptr)
    throw Error(
        Code::kInvalidInput,
        "Quoll does not write compaction blocks. Leave \"compaction\" out, and ask the model for a summary.");
  if (const auto thread = body.object("thread"); thread && thread->string("type") != "create")
    throw Error(
        Code::kInvalidInput,
        "Quoll holds no threads. Leave \"thread\" out and send the whole conversation; the prompt cache "
        "makes that cheap.");
}

ChatRequest read_request(const Fields& body, const Fields& native) {
  refuse_held_state(body);
  Reading reading(body, ToolReader::Dialect::kAnthropic);
  ChatRequest& chat = reading.chat;
  if (std::string system = read_text(body, "system", Role::kSystem, Joining::kBlocks, reading);
      !system.empty())
    chat.conversation.messages.push_back({Role::kSystem, std::move(system)});
  read_messages(body, Joining::kBlocks, reading);
  if (const auto management = body.object("context_management"))
    read_context_edits(*management, chat.conversation);
  if (const auto format = body.object("output_format")) chat.schema = read_output_format(*format);
  if (const auto config = body.object("output_config"))
    if (const auto format = config->object("format")) chat.schema = read_output_format(*format);
  return finish_reading(native, reading);
}

Json anthropic_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.cached_tokens},
          {"cache_creation_input_tokens", 0},
          {"cache_read_input_tokens", usage.cached_tokens},
          {"output_tokens", usage.generated_tokens}};
}

Json ending_of(const Update& reply) {
  constexpr const char* kReasons[] = {"end_turn", "tool_use", "stop_sequence", "max_tokens"};
  const bool is_full = reply.stop == StopReason::kContextFull;
  return {{"stop_reason",
           is_full ? "model_context_window_exceeded" : kReasons[static_cast<size_t>(reply.finish)]},
          {"stop_sequence", reply.finish == FinishReason::kStopString ? Json(reply.stop_string) : Json()}};
}

// Builds the message's blocks, and reports each step if the reply is streamed.
class MessageWriter {
 public:
  MessageWriter(const std::string& model, const GenerationFields& generation, Exchange& exchange)
      : exchange_(exchange),
        stream_(generation.stream),
        message_{{"id", random_id("msg_")},
                 {"type", "message"},
                 {"role", "assistant"},
                 {"model", model},
                 {"content", Json::array()},
                 {"stop_reason", nullptr},
                 {"stop_sequence", nullptr},
                 {"usage", anthropic_usage({.prompt_tokens = generation.request.prompt.size()})}} {
    add_warnings(message_, generation.request.warnings);
    if (stream_) exchange_.start_events();
    send("message_start", {{"message", message_}});
  }

  void add(const ReplyEvent& event) {
    switch (event.kind) {
      case Kind::kReasoning:
        if (open_ != event.kind)
          open(event.kind, {{"type", "thinking"}, {"thinking", ""}, {"signature", ""}});
        return extend("thinking_delta", "thinking", event.text);
      case Kind::kContent:
        if (open_ != event.kind) open(event.kind, {{"type", "text"}, {"text", ""}});
        return extend("text_delta", "text", event.text);
      case Kind::kCallStart:
        return open(event.kind, {{"type", "tool_use"},
                                 {"id", random_id("toolu_")},
                                 {"name", event.text},
                                 {"input", Json::object()}});
      case Kind::kArguments: return extend("input_json_delta", "partial_json", event.text);
      case Kind::kCallEnd: return close();
    }
  }

  void keep_alive() { send("ping", Json::object()); }

  void finish(const Update& reply, const Usage& usage) {
    close();
    const Json totals{{"usage", anthropic_usage(usage)}, {"timings", timings_json(usage)}};
    if (!stream_) {
      message_.update(ending_of(reply));
      message_.update(totals);
      add_warnings(message_, reply.warnings);
      return exchange_.respond(200, to_text(message_));
    }
    Json last{{"delta", ending_of(reply)}};
    last.update(totals);
    add_warnings(last, reply.warnings);
    send("message_delta", last);
    send("message_stop", Json::object());
  }

 private:
  void send(const char* type, const Json& fields) {
    if (!stream_) return;
    Json event{{"type", type}};
    event.update(fields);
    exchange_.send_event(to_text(event), type);
  }

  void send_delta(const char* type, const char* key, const std::string& text) {
    send("content_block_delta", {{"index", index()}, {"delta", {{"type", type}, {key, text}}}});
  }

  size_t index() const { return message_.at("content").size() - 1; }

  void open(Kind kind, const Json& block) {
    close();
    open_ = kind;
    message_["content"].push_back(block);
    send("content_block_start", {{"index", index()}, {"content_block", block}});
  }

  void extend(const char* type, const char* key, const std::string& text) {
    text_ += text;
    send_delta(type, key, text);
  }

  void close() {
    if (!open_) return;
    Json& block = message_["content"].back();
    if (open_ == Kind::kReasoning) {
      block.update({{"thinking", text_}, {"signature", kSignature}});
      send_delta("signature_delta", "signature", kSignature);
    } else if (open_ == Kind::kContent) {
      block["text"] = text_;
    } else if (!stream_) {
      block["input"] = Json::parse(text_);
    }
    send("content_block_stop", {{"index", index()}});
    open_.reset();
    text_.clear();
  }

  Exchange& exchange_;
  const bool stream_;
  Json message_;
  std::optional<Kind> open_;
  std::string text_;  // of the open block
};

}  // namespace

void create_message(const RequestContext& api, const Fields& body, Exchange& exchange) {
  const Json native = native_fields_of(body);
  const GenerationFields fields = read_chat_fields(Fields(native), api, read_request(body, Fields(native)));
  Choices choices(api.engine, fields, {fields.request.prompt}, exchange);
  // Claude Code sends thinking back only if the reply names the model that it asked for.
  const Json* asked = body.find("model");
  MessageWriter writer(asked != nullptr && asked->is_string() ? asked->get<std::string>() : api.model_name,
                       fields, exchange);
  const Update reply = choices.follow_events([&](const ReplyEvent& event) { writer.add(event); },
                                             [&] { writer.keep_alive(); });
  writer.finish(reply, choices.usage());
}

void count_message_tokens(const RequestContext& api, const Fields& body, Exchange& exchange) {
  const Json native = native_fields_of(body);
  const ChatPrompt prompt = api.render(read_request(body, Fields(native)).conversation);
  exchange.respond(200, to_text({{"input_tokens", prompt.tokens.size()}}));
}

}  // namespace quoll
