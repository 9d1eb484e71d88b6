// Standard input and output, and the signals that a terminal sends.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace quoll {

// Whether a person can be shown a prompt and type an answer.
bool is_interactive();

// Text that cannot move the cursor or command a terminal. Newlines and tabs stay, carriage returns
// go, and other control characters become visible symbols.
std::string terminal_safe(std::string_view text);

// Writes to standard output at once. Throws if that fails.
void print(std::string_view text);

// From now on SIGINT and SIGTERM end the process at once. Nothing is lost by that: downloads resume,
// and files take their final names only when whole.
void exit_on_signals();

// From now on SIGINT is only noted, and take_interrupt() returns true once for it.
void note_interrupts();
bool take_interrupt();

// Lines of standard input, without their line endings.
class LineReader {
 public:
  // Nothing at the end of the input.
  std::optional<std::string> next();

 private:
  std::string buffer_;
  bool at_end_ = false;
};

// Messages that a person types or pastes. For as long as it exists, it edits and echoes in place of the
// terminal's driver, which cuts a line at 4,095 bytes and cannot tell a pasted newline from Enter.
class MessageEditor {
 public:
  MessageEditor();
  MessageEditor(const MessageEditor&) = delete;
  MessageEditor& operator=(const MessageEditor&) = delete;
  ~MessageEditor();

  // Nothing at the end of the input, and an empty message after a noted interrupt.
  std::optional<std::string> read();

 private:
  std::string input_;  // read and not yet used
};

// Asks on standard error. Only "y" and "yes" agree.
bool ask_yes_or_no(const std::string& question);

}  // namespace quoll
