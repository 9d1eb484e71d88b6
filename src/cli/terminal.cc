#include "cli/terminal.h"

#include <sys/select.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "base/error.h"
#include "base/strings.h"
#include "base/units.h"
#include "text/utf8.h"

namespace quoll {
namespace {

constexpr size_t kLongestLine = 64'000'000;

std::atomic<bool> interrupted = false;

void handle(int number, void (*handler)(int), int flags) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = flags;
  ::sigaction(number, &action, nullptr);
}

// Dying of the signal itself tells a shell to stop its script too. A container's first process
// cannot die that way, so it exits.
void leave(int number) {
  if (::isatty(STDERR_FILENO) != 0) [[maybe_unused]]
    const auto written = ::write(STDERR_FILENO, "\n", 1);
  ::raise(number);
  ::_exit(128 + number);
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
    // The signal may reach another thread, so we wake up to look for it.
    const bool is_ready = input_is_ready(100);
    if (take_interrupt()) {
      buffer_.clear();
      return std::nullopt;
    }
    if (!is_ready) continue;
    char bytes[1 << 16];
    const ssize_t got = ::read(STDIN_FILENO, bytes, sizeof bytes);
    at_end_ = got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN);
    const size_t searched = buffer_.size();
    if (got > 0) buffer_.append(bytes, static_cast<size_t>(got));
    if (buffer_.size() > kLongestLine)
      throw Error(Code::kInvalidInput, "A line of the input is longer than {}. Shorten it.",
                  format_bytes(kLongestLine));
    end = buffer_.find('\n', searched);
  }
  if (buffer_.empty()) return std::nullopt;
  std::string line = buffer_.substr(0, end);
  buffer_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

bool LineReader::has_more() const { return !buffer_.empty() || (!at_end_ && input_is_ready(20)); }

bool ask_yes_or_no(const std::string& question) {
  std::fputs((terminal_safe(question) + " [y/N] ").c_str(), stderr);
  const std::string answer = ascii_lowercase(trimmed(LineReader().next().value_or("")));
  return answer == "y" || answer == "yes";
}

}  // namespace quoll
