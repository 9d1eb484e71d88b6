#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace quoll {

// The kind of a failure. The server turns it into an HTTP status, the command line into an exit code.
enum class Code {
  kInvalidInput,  // a request, flag or template that is wrong
  kContextFull,   // a prompt longer than the context
  kNotFound,      // a file, repository or route that does not exist
  kBadFile,       // a damaged or foreign file
  kUnsupported,   // well formed, but outside what Quoll does
  kUnavailable,   // busy, stopping, or the network failed; trying again may work
  kSystem,        // the operating system refused: memory, disk, permissions
};

// Thrown for bad input and for failures of the surroundings. The message names the cause and the remedy.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  Error(Code code, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), code_(code) {}

  Code code() const { return code_; }

 private:
  Code code_;
};

}  // namespace quoll
