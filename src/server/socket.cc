#include "server/socket.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <memory>
#include <system_error>
#include <thread>

#include "base/error.h"

namespace quoll {
namespace {

using namespace std::chrono_literals;

std::atomic<int> stop_descriptor = -1;

void on_stop_signal(int /*signal*/) {
  const int saved = errno;
  [[maybe_unused]] const ssize_t written = ::write(stop_descriptor, "!", 1);
  errno = saved;
}

std::string describe(int error) { return std::generic_category().message(error); }
bool would_block() { return errno == EAGAIN || errno == EWOULDBLOCK || errno == EINTR; }

void set_nonblocking(const Descriptor& descriptor) {
  ::fcntl(descriptor.get(), F_SETFL, O_NONBLOCK);
  ::fcntl(descriptor.get(), F_SETFD, FD_CLOEXEC);
}

void enable(const Descriptor& socket, int level, int option) {
  const int on = 1;
  ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

// The field that holds an address's port, in network order.
in_port_t& port_of(sockaddr* address) {
  if (address->sa_family == AF_INET6) return reinterpret_cast<sockaddr_in6*>(address)->sin6_port;
  return reinterpret_cast<sockaddr_in*>(address)->sin_port;
}

}  // namespace

Descriptor::~Descriptor() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

StopSignal::StopSignal() {
  int ends[2];
  if (::pipe(ends) != 0) throw Error(Code::kSystem, "Cannot make a pipe: {}.", describe(errno));
  read_end_ = Descriptor(ends[0]);
  write_end_ = Descriptor(ends[1]);
  set_nonblocking(read_end_);
  set_nonblocking(write_end_);
  stop_descriptor = write_end_.get();

  struct sigaction action {};
  action.sa_handler = on_stop_signal;
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  ::sigaction(SIGINT, &action, &old_interrupt_);
  ::sigaction(SIGTERM, &action, &old_terminate_);
  std::signal(SIGPIPE, SIG_IGN);  // writing to a client that has left is then an ordinary error
}

StopSignal::~StopSignal() {
  ::sigaction(SIGINT, &old_interrupt_, nullptr);
  ::sigaction(SIGTERM, &old_terminate_, nullptr);
  stop_descriptor = -1;
}

bool StopSignal::raised() const {
  pollfd entry{descriptor(), POLLIN, 0};
  return ::poll(&entry, 1, 0) > 0;
}

Socket::Socket(Descriptor descriptor, const StopSignal& stop, std::chrono::seconds timeout)
    : descriptor_(std::move(descriptor)), stop_(stop), timeout_(timeout) {
  set_nonblocking(descriptor_);
  enable(descriptor_, IPPROTO_TCP,
         TCP_NODELAY);  // a token must not wait for the one before to be acknowledged
}

bool Socket::wait(short event, std::chrono::milliseconds timeout) const {
  pollfd entries[] = {{descriptor_.get(), event, 0}, {stop_.descriptor(), POLLIN, 0}};
  const auto limit = static_cast<int>(std::min<std::chrono::milliseconds>(timeout, 24h).count());
  int ready = 0;
  do {
    ready = ::poll(entries, 2, limit);
  } while (ready < 0 && errno == EINTR);
  return ready > 0 && entries[1].revents == 0;
}

size_t Socket::read(std::span<char> out) {
  while (wait(POLLIN, timeout_)) {
    const ssize_t count = ::recv(descriptor_.get(), out.data(), out.size(), 0);
    if (count > 0) return static_cast<size_t>(count);
    if (count == 0 || !would_block()) break;
  }
  throw ConnectionLost{};
}

void Socket::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(descriptor_.get(), bytes.data(), bytes.size(), 0);
    if (count >= 0) {
      bytes.remove_prefix(static_cast<size_t>(count));
    } else if (!would_block() || !wait(POLLOUT, timeout_)) {
      throw ConnectionLost{};
    }
  }
}

bool Socket::peer_has_left() const {
  char byte = 0;
  const ssize_t count = ::recv(descriptor_.get(), &byte, 1, MSG_PEEK);
  return count == 0 || (count < 0 && !would_block());
}

void Socket::linger() {
  ::shutdown(descriptor_.get(), SHUT_WR);
  std::vector<char> discarded(65536);
  const auto deadline = std::chrono::steady_clock::now() + 5s;
  while (std::chrono::steady_clock::now() < deadline && wait(POLLIN, 1s))
    if (::recv(descriptor_.get(), discarded.data(), discarded.size(), 0) <= 0) return;
}

Listener::Listener(const std::string& host, uint16_t port) : port_(port) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0)
    throw Error(Code::kInvalidInput, "Cannot listen on \"{}\": {}. Give --host an address such as 127.0.0.1.",
                host, ::gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> addresses(found, ::freeaddrinfo);

  int failure = 0;
  for (const addrinfo* address = found; address != nullptr; address = address->ai_next) {
    Descriptor socket(::socket(address->ai_family, SOCK_STREAM, 0));
    if (socket.get() >= 0) enable(socket, SOL_SOCKET, SO_REUSEADDR);
    port_of(address->ai_addr) = htons(port_);
    if (socket.get() < 0 || ::bind(socket.get(), address->ai_addr, address->ai_addrlen) != 0 ||
        ::listen(socket.get(), SOMAXCONN) != 0) {
      failure = errno;
      if (failure == EADDRINUSE && sockets_.empty()) break;  // clients would reach the other program
      continue;
    }
    socklen_t length = address->ai_addrlen;
    ::getsockname(socket.get(), address->ai_addr, &length);
    port_ = ntohs(port_of(address->ai_addr));
    set_nonblocking(socket);
    sockets_.push_back(std::move(socket));
  }
  if (sockets_.empty())
    throw Error(Code::kSystem, "Cannot listen on {} port {}: {}. {}", host, port, describe(failure),
                failure == EADDRINUSE ? "Stop the program that uses it, or choose another with --port."
                                      : "Choose another address with --host and --port.");
}

std::optional<Descriptor> Listener::accept(const StopSignal& stop) {
  std::vector<pollfd> entries{{stop.descriptor(), POLLIN, 0}};
  for (const Descriptor& socket : sockets_) entries.push_back({socket.get(), POLLIN, 0});
  for (;;) {
    if (::poll(entries.data(), entries.size(), -1) <= 0) continue;
    if (entries[0].revents != 0) return std::nullopt;
    for (const pollfd& entry : std::span(entries).subspan(1)) {
      if (entry.revents == 0) continue;
      Descriptor connection(::accept(entry.fd, nullptr, nullptr));
      if (connection.get() >= 0) return connection;
      if (!would_block()) std::this_thread::sleep_for(50ms);  // out of descriptors until another closes
    }
  }
}

}  // namespace quoll
