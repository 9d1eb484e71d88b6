#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/socket.h"

namespace quoll {

// Listens on each address of each host, as "localhost" has two. A host that ends in ".sock" is the path
// of a Unix socket.
class Listener {
 public:
  // With `share_port`, other processes that ask the same may listen on the port too.
  Listener(std::vector<std::string> hosts, uint16_t port, bool share_port);

  // With the real port: "http://127.0.0.1:8080".
  std::string urls(std::string_view scheme) const;

  // Whether only this machine can connect.
  bool is_loopback() const { return is_loopback_; }

  // The next connection, or nothing once the signal is raised.
  std::optional<Descriptor> accept(const StopSignal& stop);

 private:
  // A Unix socket's name, which outlives the socket unless it is removed.
  struct SocketFile {
    explicit SocketFile(std::string name) : path(std::move(name)) {}
    SocketFile(const SocketFile&) = delete;
    ~SocketFile();
    std::string path;
  };

  void listen_on_host(const std::string& host, bool share_port);
  void listen_on_path(const std::string& path);

  std::vector<std::string> hosts_;
  std::vector<Descriptor> sockets_;
  std::list<SocketFile> files_;
  uint16_t port_;
  bool is_loopback_ = true;
};

}  // namespace quoll
