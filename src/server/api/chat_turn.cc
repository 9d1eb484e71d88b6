#include "server/api/chat_turn.h"

#include <chrono>
#include <iterator>
#include <limits>
#include <utility>

namespace quoll {
namespace {

bool splits_reasoning(const RequestContext& api, const Fields& body) {
  const std::optional<std::string> format = body.string("reasoning_format");
  if (!format) return api.options.split_reasoning;
  if (*format != "auto" && *format != "deepseek" && *format != "none")
    body.reject("reasoning_format", "auto, deepseek or none");
  return *format != "none";
}

}  // namespace

ChatTurn::ChatTurn(const RequestContext& api, const ChatRequest& chat, const Fields& body) {
  const std::vector<std::string>& tools = chat.conversation.tools;
  const bool may_call = !tools.empty() && chat.tool_choice != ToolChoice::kNone;
  ChatPrompt rendered = api.render(chat.conversation);

  Request defaults = api.engine.new_request(rendered, !tools.empty());
  if (chat.thinking_budget) defaults.reasoning.budget = chat.thinking_budget;
  OutputConstraints constraints{.required = chat.tool_choice == ToolChoice::kRequired,
                                .function = chat.function,
                                .parallel_calls = chat.parallel_calls,
                                .schema = chat.schema};
  if (may_call) constraints.tools = tools;
  fields = read_generation_fields(body, api.engine, std::move(defaults), constraints);

  // Forbidden tools stay in the prompt, so that its cached start is kept, and would tempt the model.
  if (const auto opening = api.engine.tokenizer().find("<tool_call>"); opening && !tools.empty() && !may_call)
    fields.request.sampling.logit_bias.push_back({*opening, -std::numeric_limits<float>::infinity()});

  prompt = std::move(rendered.tokens);
  format = {
      .in_reasoning = rendered.in_reasoning,
      .split_reasoning = splits_reasoning(api, body) && api.options.parse_replies,
      .tools = may_call && api.options.parse_replies ? std::make_shared<ToolTypes>(tools) : nullptr,
      .parallel_calls = chat.parallel_calls,
      .stream_arguments =
          body.boolean("stream_tool_arguments").value_or(api.options.stream_tool_arguments) && fields.stream};
}

std::vector<ReplyEvent> ChatReply::read(const Update& update) {
  std::vector<ReplyEvent> events = parser_.push(update.text);
  if (update.stop) {
    stop_ = *update.stop;
    stop_string_ = update.stop_string;
    std::vector<ReplyEvent> last = parser_.finish(stop_ != StopReason::kEndToken);
    std::move(last.begin(), last.end(), std::back_inserter(events));
  }
  for (const ReplyEvent& event : events) {
    if (event.kind == ReplyEvent::Kind::kReasoning) reasoning_tokens_ = update.usage.generated_tokens;
    if (event.kind == ReplyEvent::Kind::kCallStart) in_call_ = true;
    if (event.kind == ReplyEvent::Kind::kCallEnd) in_call_ = false;
  }
  return events;
}

void ChatReply::follow(Choices& choices, const std::function<void(const ReplyEvent&)>& listener,
                       const std::function<void()>& keep_alive) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kLongestSilence{3};
  Clock::time_point last_sent = Clock::now();
  choices.follow(0, [&](const Update& update, bool silent) {
    const std::vector<ReplyEvent> events = read(update);
    for (const ReplyEvent& event : events) listener(event);
    if (events.empty() && !silent && Clock::now() - last_sent < kLongestSilence) return;
    if (events.empty()) keep_alive();
    last_sent = Clock::now();
  });
}

// A client that has been sent half a call must not be told that the reply is whole.
FinishReason ChatReply::ending() const {
  if (stop_ == StopReason::kMaxTokens || stop_ == StopReason::kContextFull || in_call_)
    return FinishReason::kLimit;
  if (!message().tool_calls.empty()) return FinishReason::kCalled;
  return stop_ == StopReason::kStopString ? FinishReason::kStopString : FinishReason::kAnswered;
}

}  // namespace quoll
