#include "server/http/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>

#include "base/error.h"

namespace quoll {
namespace {

using namespace std::chrono_literals;

std::string describe(int error) { return std::generic_category().message(error); }
bool is_path(const std::string& host) { return host.ends_with(".sock"); }

// The field that holds an address's port, in network order.
in_port_t& port_of(sockaddr* address) {
  if (address->sa_family == AF_INET6) return reinterpret_cast<sockaddr_in6*>(address)->sin6_port;
  return reinterpret_cast<sockaddr_in*>(address)->sin_port;
}

bool is_loopback_address(const sockaddr* address) {
  if (address->sa_family != AF_INET6)
    return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> 24 == 127;
  const in6_addr& bytes = reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&bytes) || (IN6_IS_ADDR_V4MAPPED(&bytes) && bytes.s6_addr[12] == 127);
}

// Whether the path is a socket that a process left behind when it was killed.
bool is_abandoned(const sockaddr_un& address) {
  struct stat status {};
  if (::lstat(address.sun_path, &status) != 0 || !S_ISSOCK(status.st_mode)) return false;
  const Descriptor probe(::socket(AF_UNIX, SOCK_STREAM, 0));
  probe.set_nonblocking();
  return ::connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
         errno == ECONNREFUSED;
}

}  // namespace

Listener::SocketFile::~SocketFile() { ::unlink(path.c_str()); }

Listener::Listener(std::vector<std::string> hosts, uint16_t port, bool share_port)
    : hosts_(std::move(hosts)), port_(port) {
  for (const std::string& host : hosts_)
    is_path(host) ? listen_on_path(host) : listen_on_host(host, share_port);
  for (const Descriptor& socket : sockets_) socket.set_nonblocking();
}

void Listener::listen_on_host(const std::string& host, bool share_port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0)
    throw Error(Code::kInvalidInput, "Cannot listen on \"{}\": {}. Give --host an address such as 127.0.0.1.",
                host, ::gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> addresses(found, ::freeaddrinfo);

  int failure = 0;
  bool listening = false;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    Descriptor socket(::socket(address->ai_family, SOCK_STREAM, 0));
    if (socket.get() >= 0) {
      socket.enable(SOL_SOCKET, SO_REUSEADDR);
      if (share_port) socket.enable(SOL_SOCKET, SO_REUSEPORT);
      // Or else "::" would take the port from "0.0.0.0".
      if (hosts_.size() > 1 && address->ai_family == AF_INET6) socket.enable(IPPROTO_IPV6, IPV6_V6ONLY);
    }
    port_of(address->ai_addr) = htons(port_);
    if (socket.get() < 0 || ::bind(socket.get(), address->ai_addr, address->ai_addrlen) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
      failure = errno;
      if (failure == EADDRINUSE && !listening) break;  // clients would reach the other program
      continue;
    }
    socklen_t length = address->ai_addrlen;
    ::getsockname(socket.get(), address->ai_addr, &length);
    port_ = ntohs(port_of(address->ai_addr));
    is_loopback_ &= is_loopback_address(address->ai_addr);
    sockets_.push_back(std::move(socket));
    listening = true;
  }
  if (!listening)
    throw Error(Code::kSystem, "Cannot listen on {} port {}: {}. {}", host, port_, describe(failure),
                failure == EADDRINUSE ? "Stop the program that uses it, or choose another with --port."
                                      : "Choose another address with --host and --port.");
}

void Listener::listen_on_path(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.size() >= sizeof address.sun_path)
    throw Error(Code::kInvalidInput, "A socket's path has {} bytes at most. Give --host a shorter one.",
                sizeof address.sun_path - 1);
  path.copy(address.sun_path, path.size());
  if (is_abandoned(address)) ::unlink(path.c_str());
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM, 0));
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0)
    throw Error(Code::kSystem, "Cannot listen on {}: {}. Give --host another path.", path, describe(errno));
  files_.emplace_back(path);
  sockets_.push_back(std::move(socket));
}

std::string Listener::urls(std::string_view scheme) const {
  std::string text;
  for (const std::string& host : hosts_) {
    if (!text.empty()) text += " and ";
    const bool ipv6 = host.find(':') != std::string::npos;
    text += is_path(host) ? "unix:" + host
                          : fmt::format("{}://{}:{}", scheme, ipv6 ? "[" + host + "]" : host, port_);
  }
  return text;
}

std::optional<Descriptor> Listener::accept(const StopSignal& stop) {
  std::vector<pollfd> entries{{stop.descriptor(), POLLIN, 0}};
  for (const Descriptor& socket : sockets_) entries.push_back({socket.get(), POLLIN, 0});
  for (bool warned = false;;) {
    if (::poll(entries.data(), entries.size(), -1) <= 0) continue;
    if (entries[0].revents != 0) return std::nullopt;
    for (const pollfd& entry : std::span(entries).subspan(1)) {
      if (entry.revents == 0) continue;
      Descriptor connection(::accept(entry.fd, nullptr, nullptr));
      if (connection.get() >= 0) return connection;
      const int failure = errno;
      if ((failure == EMFILE || failure == ENFILE) && !std::exchange(warned, true))
        spdlog::warn("New connections must wait until others close: {}. Raise `ulimit -n`.",
                     describe(failure));
      if (failure != EAGAIN) std::this_thread::sleep_for(50ms);
    }
  }
}

}  // namespace quoll
