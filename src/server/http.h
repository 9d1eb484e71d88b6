// HTTP/1.1 with server-sent events. It knows nothing of models or of JSON's contents.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "server/socket.h"

namespace quoll {

struct HttpRequest {
  std::string method;  // HEAD arrives as GET
  std::string path;    // without the query
  std::string body;
};

// One request and its answer: either respond() once, or start_events() and any number of events.
// Writing throws ConnectionLost.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual const HttpRequest& request() const = 0;

  virtual void respond(int status, std::string_view json) = 0;

  virtual void start_events() = 0;
  virtual void send_event(std::string_view data) = 0;  // one line
  virtual bool is_streaming() const = 0;

  // Throws ConnectionLost if the client has left, and kUnavailable if the server is stopping.
  virtual void check_wanted() const = 0;
};

struct HttpService {
  std::function<void(Exchange&)> handle;  // called on many threads at once
  std::function<std::string(int status, std::string_view message)> error_body;

  size_t max_body_bytes = 0;
  size_t max_connections = 0;
  std::chrono::seconds timeout{};
};

// Gives each connection a thread until the signal is raised, then waits for them all.
void serve_http(Listener& listener, const StopSignal& stop, const HttpService& service);

}  // namespace quoll
