#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "engine/engine.h"

namespace quoll {

struct ServerOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8080;         // 0: any free one
  std::string alias;            // the model's name in the API; empty: the name of its file or folder
  bool split_reasoning = true;  // false leaves the thinking block in `content`

  size_t max_body_bytes = size_t{64} << 20;
  size_t max_connections = 512;
  std::chrono::seconds timeout{120};  // for a client that neither sends nor reads; never for our own work
};

// The HTTP API over a loaded engine, which must outlive it.
class Server {
 public:
  // Starts listening. Throws if the address cannot be had.
  Server(Engine& engine, const ServerOptions& options = {});
  ~Server();

  // With the real port: "http://127.0.0.1:8080".
  std::string url() const;

  // Logs "Listening on URL" and serves until SIGINT or SIGTERM. Then it ends the requests in
  // progress with an error, closes every connection and returns.
  void run();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace quoll
