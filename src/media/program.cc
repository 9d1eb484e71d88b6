#include "media/program.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/error.h"
#include "base/system.h"

namespace quoll {

Program::Program(const std::vector<std::string>& arguments, Deadline deadline,
                 CancellationCheck check_cancelled)
    : deadline_(deadline), check_cancelled_(std::move(check_cancelled)), errors_(std::tmpfile()) {
  std::vector<const char*> words;
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  int ends[2] = {-1, -1};
  if (errors_ && ::pipe(ends) == 0) id_ = start_program(words.data(), ends[1], ::fileno(errors_.get()));
  const int failure = errno;
  ::close(ends[1]);
  output_ = ends[0];
  if (id_ >= 0) return;
  ::close(output_);
  throw Error(failure == ENOENT ? Code::kUnsupported : Code::kSystem,
              "needs the program {}, which cannot be started: {}. Install ffmpeg where the server runs.",
              arguments.front(), std::generic_category().message(failure));
}

Program::~Program() {
  ::kill(id_, SIGKILL);
  while (::waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
  ::close(output_);
}

bool Program::fill() {
  constexpr int kTimeoutMilliseconds = 100;
  while (unread_.empty()) {
    if (check_cancelled_) check_cancelled_();
    if (std::chrono::steady_clock::now() > deadline_) throw TooSlow();
    pollfd entry{output_, POLLIN, 0};
    if (::poll(&entry, 1, kTimeoutMilliseconds) <= 0) continue;
    const ssize_t count = ::read(output_, buffer_.data(), buffer_.size());
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) unread_ = {buffer_.data(), static_cast<size_t>(count)};
  }
  return true;
}

std::optional<std::string> Program::read_line() {
  constexpr size_t kLongestLine = 4096;
  for (std::string line; fill();) {
    const char next = unread_.front();
    unread_.remove_prefix(1);
    if (next == '\n') return line;
    if (line.size() < kLongestLine) line += next;
  }
  return std::nullopt;
}

bool Program::read(std::span<uint8_t> out) {
  while (!out.empty() && fill()) {
    const size_t count = unread_.copy(reinterpret_cast<char*>(out.data()), out.size());
    unread_.remove_prefix(count);
    out = out.subspan(count);
  }
  return out.empty();
}

std::string Program::complaint() const {
  char text[300] = {};
  if (::pread(::fileno(errors_.get()), text, sizeof text - 1, 0) <= 0) return {};
  const std::string_view all = text;
  return std::string(all.substr(0, all.find('\n')));
}

}  // namespace quoll
