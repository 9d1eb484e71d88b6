#pragma once

namespace quoll {

struct LogOptions {
  bool verbose = false;
  bool timestamps = false;
};

// Sends the log to standard error, with control characters made harmless. May be called again.
void start_log(const LogOptions& options = {});

}  // namespace quoll
