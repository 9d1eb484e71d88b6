#include "cli/log.h"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <ctime>
#include <memory>
#include <mutex>

#include "cli/terminal.h"

namespace quoll {
namespace {

std::string time_of_day(std::time_t time) {
  std::tm local{};
  ::localtime_r(&time, &local);
  return fmt::format("{:02}:{:02}:{:02} ", local.tm_hour, local.tm_min, local.tm_sec);
}

// Messages quote files, flags and requests, so this is the one place that makes them safe to show.
class TerminalSafeSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit TerminalSafeSink(bool timestamps) : timestamps_(timestamps) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    std::string line = timestamps_ ? time_of_day(spdlog::log_clock::to_time_t(message.time)) : "";
    if (message.level >= spdlog::level::warn)
      line += message.level == spdlog::level::warn ? "warning: " : "error: ";
    line += terminal_safe({message.payload.data(), message.payload.size()}) + "\n";
    std::fputs(line.c_str(), stderr);
  }

  void flush_() override {}  // standard error is not buffered

  bool timestamps_;
};

}  // namespace

void start_log(const LogOptions& options) {
  spdlog::set_default_logger(
      std::make_shared<spdlog::logger>("quoll", std::make_shared<TerminalSafeSink>(options.timestamps)));
  spdlog::set_level(options.verbose ? spdlog::level::debug : spdlog::level::info);
}

}  // namespace quoll
