#include "cli/terminal.h"

#include <sys/select.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"
#include "text/utf8.h"

namespace quoll {
namespace {

constexpr size_t kMaxInputBytes = 64'000'000;

// A terminal that is asked to puts these around what is pasted.
constexpr std::string_view kPasteStart = "\x1b[200~", kPasteEnd = "\x1b[201~";

std::atomic<bool> interrupted = false;
std::atomic<bool> has_editor = false;
termios original_mode;

// Signal handlers call these two.
void write_to_terminal(std::string_view text) {
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, text.data(), text.size());
}

void set_editing_mode(bool on) {
  if (!has_editor || !is_interactive()) return;
  termios mode = original_mode;
  if (on) {
    mode.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO | IEXTEN);
    mode.c_iflag &= ~static_cast<tcflag_t>(ICRNL);
    mode.c_cc[VMIN] = 1;
    mode.c_cc[VTIME] = 0;
  }
  ::tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  write_to_terminal(on ? "\x1b[?2004h" : "\x1b[?2004l");
}

void handle(int number, void (*handler)(int), int flags) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  ::sigaction(number, &action, nullptr);
}

// Dying of the signal itself tells a shell to stop its script too. A container's first process
// cannot die that way, so it exits.
void leave(int number) {
  set_editing_mode(false);
  if (::isatty(STDERR_FILENO) != 0) write_to_terminal("\n");
  ::raise(number);
  ::_exit(128 + number);
}

// The shell gets the terminal as it left it.
void suspend(int number) {
  set_editing_mode(false);
  handle(number, SIG_DFL, 0);
  ::raise(number);
  handle(number, suspend, SA_RESTART | SA_NODEFER);
  set_editing_mode(true);
}

bool input_is_ready(int milliseconds) {
  // Not poll(), which does not work on macOS's terminals and devices.
  fd_set input;
  FD_ZERO(&input);
  FD_SET(STDIN_FILENO, &input);
  timeval timeout{.tv_sec = 0, .tv_usec = milliseconds * 1000};
  const int ready = ::select(STDIN_FILENO + 1, &input, nullptr, nullptr, &timeout);
  return ready > 0 || (ready < 0 && errno != EINTR);
}

// Appends what arrives within 100 ms, so that the caller can look for a signal that another thread took.
// False at the end of the input.
bool read_input(std::string& buffer) {
  if (!input_is_ready(100)) return true;
  char bytes[1 << 16];
  const ssize_t got = ::read(STDIN_FILENO, bytes, sizeof bytes);
  if (got > 0) buffer.append(bytes, static_cast<size_t>(got));
  if (buffer.size() > kMaxInputBytes)
    throw Error(Code::kInvalidInput, "A line of the input is longer than {}. Shorten it.",
                format_bytes(kMaxInputBytes));
  return got > 0 || (got < 0 && (errno == EINTR || errno == EAGAIN));
}

// The bytes of the first key, escape sequence or CRLF; 0 if its rest has yet to arrive.
size_t key_size(std::string_view input) {
  if (input.starts_with("\r\n")) return 2;
  if (!input.starts_with('\x1b')) return 1;
  if (input.size() == 1) return 0;
  if (input[1] != '[' && input[1] != 'O') return 1;
  const auto last = std::find_if(input.begin() + 2, input.end(), [](char c) { return c < '0' || c > '?'; });
  return last == input.end() ? 0 : static_cast<size_t>(last - input.begin()) + (*last >= '@' ? 1 : 0);
}

// A message as it is written.
class MessageDraft {
 public:
  enum class State { kOpen, kSent, kEndOfInput };

  // Uses the whole keys at the start of `input`, up to one that ends the message.
  State take_keys(std::string& input) {
    State state = State::kOpen;
    std::string_view rest = input;
    while (state == State::kOpen && !rest.empty() && key_size(rest) > 0) {
      const std::string_view key = rest.substr(0, key_size(rest));
      rest.remove_prefix(key.size());
      state = press(key, /*is_last=*/rest.empty());
    }
    input.erase(0, input.size() - rest.size());
    if (state != State::kOpen || !input_is_ready(0)) std::fputs(std::exchange(echo_, {}).c_str(), stderr);
    return state;
  }

  const std::string& text() const { return text_; }

 private:
  State press(std::string_view key, bool is_last) {
    const bool is_newline = key[0] == '\r' || key[0] == '\n';
    const auto is = [&](int control) { return static_cast<cc_t>(key[0]) == original_mode.c_cc[control]; };
    const bool follows_backslash = std::exchange(typed_backslash_, !in_paste_ && key == "\\");
    if (key == kPasteStart || key == kPasteEnd) {
      in_paste_ = key == kPasteStart;
      marks_pastes_ = true;
    } else if (in_paste_) {
      if (key != "\n" || !after_return_) append(is_newline ? "\n" : key);
    } else if (is_newline) {
      // Where pastes are not marked, a newline that more input follows at once is part of one.
      const bool is_pasted = !marks_pastes_ && (!is_last || input_is_ready(20));
      if (!is_pasted && !follows_backslash) {
        echo_ += '\n';
        return State::kSent;
      }
      if (!is_pasted) text_.pop_back();
      append("\n");
    } else if (is(VEOF)) {
      if (text_.empty()) return State::kEndOfInput;
    } else if (is(VERASE) || key == "\b" || key == "\x7f") {
      erase_character();
    } else if (is(VWERASE)) {
      while (text_.ends_with(' ')) erase_character();
      while (!text_.ends_with(' ') && erase_character()) continue;
    } else if (is(VKILL)) {
      while (erase_character()) continue;
    } else if (key[0] != '\x1b') {  // arrows and the like do nothing
      append(key);
    }
    after_return_ = key == "\r";
    return State::kOpen;
  }

  void append(std::string_view bytes) {
    text_ += bytes;
    echo_ += terminal_safe(decoder_.push(bytes));
  }

  // False at the start of a line.
  bool erase_character() {
    if (text_.empty() || text_.ends_with('\n')) return false;
    while (text_.size() > 1 && (text_.back() & 0xC0) == 0x80) text_.pop_back();
    text_.pop_back();
    echo_ += "\b \b";
    return true;
  }

  std::string text_;
  std::string echo_;  // shown once the input pauses
  Utf8Decoder decoder_;
  bool in_paste_ = false;
  bool marks_pastes_ = false;
  bool typed_backslash_ = false;
  bool after_return_ = false;  // a CRLF may arrive in two parts
};

}  // namespace

bool is_interactive() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);  // a background job that reads would be stopped
  return ::isatty(STDIN_FILENO) != 0 && ::isatty(STDERR_FILENO) != 0 &&
         (foreground <= 0 || foreground == ::getpgrp());
}

std::string terminal_safe(std::string_view text) {
  constexpr char32_t kSymbolForNull = 0x2400;  // the symbols follow the order of the controls
  std::string safe;
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    text.remove_prefix(character.size);
    char32_t code = character.code;
    if (code == '\r') continue;
    if (code < ' ' && code != '\n' && code != '\t') code += kSymbolForNull;
    if (code >= 0x7F && code <= 0x9F) code = kReplacementCharacter;
    append_utf8(safe, code);
  }
  return safe;
}

void print(std::string_view text) {
  if (text.empty()) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    throw Error(Code::kSystem, "Cannot write to standard output: {}.", std::strerror(errno));
}

void exit_on_signals() {
  for (const int number : {SIGINT, SIGTERM})
    handle(number, leave, static_cast<int>(SA_RESETHAND | SA_NODEFER));
  handle(SIGXFSZ, SIG_IGN, 0);  // so that a limit on file sizes is an error that can be explained
}

void note_interrupts() {
  handle(
      SIGINT, [](int) { interrupted = true; }, SA_RESTART);
}

bool take_interrupt() { return interrupted.exchange(false); }

std::optional<std::string> LineReader::next() {
  size_t end = buffer_.find('\n');
  while (end == std::string::npos && !at_end_) {
    const size_t searched = buffer_.size();
    at_end_ = !read_input(buffer_);
    end = buffer_.find('\n', searched);
  }
  if (buffer_.empty()) return std::nullopt;
  std::string line = buffer_.substr(0, end);
  buffer_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

MessageEditor::MessageEditor() {
  has_editor = ::tcgetattr(STDIN_FILENO, &original_mode) == 0;
  set_editing_mode(true);
  handle(SIGTSTP, suspend, SA_RESTART | SA_NODEFER);
  handle(
      SIGCONT, [](int) { set_editing_mode(true); }, SA_RESTART);
  handle(SIGQUIT, leave, static_cast<int>(SA_RESETHAND | SA_NODEFER));
}

MessageEditor::~MessageEditor() {
  set_editing_mode(false);
  has_editor = false;
}

std::optional<std::string> MessageEditor::read() {
  MessageDraft draft;
  for (;;) {
    const MessageDraft::State state = draft.take_keys(input_);
    if (state == MessageDraft::State::kSent) return draft.text();
    if (state == MessageDraft::State::kEndOfInput || !read_input(input_)) return std::nullopt;
    if (take_interrupt()) {
      input_.clear();
      return "";
    }
  }
}

bool ask_yes_or_no(const std::string& question) {
  std::fputs((terminal_safe(question) + " [y/N] ").c_str(), stderr);
  const std::string answer = ascii_lowercase(trimmed(LineReader().next().value_or("")));
  return answer == "y" || answer == "yes";
}

}  // namespace quoll
