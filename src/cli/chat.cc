#include "cli/chat.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "cli/terminal.h"
#include "text/utf8.h"

namespace quoll {
namespace {

using namespace std::chrono_literals;

void show(const std::string& text) { std::fputs(text.c_str(), stderr); }

void show_faintly(const std::string& text) {
  if (!text.empty()) show(::isatty(STDERR_FILENO) != 0 ? "\x1b[2m" + text + "\x1b[0m" : text);
}

// Shows a reply as it arrives, and keeps it.
class ReplyDisplay {
 public:
  Message finish() {
    end_thinking();
    print("\n");
    return message_of(events_);
  }

  void add(const std::vector<ReplyEvent>& events) {
    events_.insert(events_.end(), events.begin(), events.end());
    for (const ReplyEvent& event : events) {
      if (event.kind == ReplyEvent::Kind::kReasoning) {
        thinking_ = true;
        show_faintly(terminal_safe(event.text));
      } else {
        end_thinking();
        print(terminal_safe(event.text));
      }
    }
  }

 private:
  void end_thinking() {
    if (std::exchange(thinking_, false)) show("\n\n");
  }

  std::vector<ReplyEvent> events_;
  bool thinking_ = false;
};

class Chat {
 public:
  Chat(Engine& engine, const std::string& system_prompt) : engine_(engine) {
    if (!system_prompt.empty())
      opening_.messages.push_back({Role::kSystem, replace_invalid_utf8(system_prompt)});
    history_ = opening_;
  }

  void run() {
    if (interactive_) {
      note_interrupts();
      editor_.emplace();
      show_faintly(
          "Ctrl-C stops a reply, Ctrl-D leaves, /clear starts again. End a line with \\ to add another.\n");
    }
    while (const std::optional<std::string> message = read_message()) {
      if (trimmed(*message) == "/clear")
        history_ = opening_;
      else if (!trimmed(*message).empty())
        answer_or_explain(replace_invalid_utf8(*message));
    }
  }

 private:
  // Nothing at the end of the input, and an empty message after Ctrl-C.
  std::optional<std::string> read_message() {
    if (editor_) {
      show("\n> ");
      std::optional<std::string> message = editor_->read();
      if (!message) show("\n");
      return message;
    }
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    std::string message;
    while (std::optional<std::string> line = input_.next()) {
      if (line->starts_with(kByteOrderMark)) line->erase(0, kByteOrderMark.size());
      message += *line;
      if (!message.ends_with('\\')) return message;
      message.back() = '\n';
    }
    if (message.empty()) return std::nullopt;
    return std::string(trimmed(message));
  }

  // A person can go on after a message that does not fit; a script should stop.
  void answer_or_explain(const std::string& message) {
    try {
      answer(message);
    } catch (const Error& error) {
      if (!interactive_ || error.code() != Code::kContextFull) throw;
      spdlog::error("{} Or type /clear to start again.", error.what());
    }
  }

  void answer(const std::string& message) {
    Conversation conversation = history_;
    conversation.messages.push_back({Role::kUser, message});
    const Message reply = generate(conversation);
    if (reply.content.empty()) return;  // stopped before it answered: the turn is forgotten
    conversation.messages.push_back(reply);
    history_ = std::move(conversation);
  }

  Message generate(const Conversation& conversation) {
    Generation generation = engine_.submit(engine_.chat({conversation}));
    ReplyDisplay display;
    Update latest;
    while (!latest.stop && !take_interrupt()) {
      if (std::optional<Update> update = generation.next(50ms)) {
        latest = std::move(*update);
        display.add(latest.events);
      }
    }
    Message reply = display.finish();
    report(latest);
    return reply;
  }

  void report(const Update& last) const {
    if (last.stop == StopReason::kContextFull)
      spdlog::warn("The reply filled the context of {} tokens. Type /clear, or restart with a larger -c.",
                   engine_.context());
    for (const std::string& warning : last.warnings) spdlog::info("{}", warning);
    if (!interactive_) return;
    const Usage& usage = last.usage;
    std::string note = fmt::format("{}{} tokens", last.stop ? "" : "stopped after ", usage.generated_tokens);
    if (usage.generation_seconds > 0)
      note += fmt::format(", {:.1f} tok/s",
                          static_cast<double>(usage.generated_tokens - 1) / usage.generation_seconds);
    show_faintly("[" + note + "]\n");
  }

  Engine& engine_;
  const bool interactive_ = is_interactive();
  std::optional<MessageEditor> editor_;  // on a terminal
  LineReader input_;                     // otherwise
  Conversation opening_;
  Conversation history_;
};

}  // namespace

void run_chat(Engine& engine, const std::string& system_prompt) { Chat(engine, system_prompt).run(); }

}  // namespace quoll
