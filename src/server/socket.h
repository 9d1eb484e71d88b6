// Blocking TCP in which every wait has a time limit and ends when the process is told to stop.
#pragma once

#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quoll {

class Descriptor {
 public:
  explicit Descriptor(int descriptor = -1) : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Descriptor();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// Catches the first SIGINT or SIGTERM while it exists; the same signal again ends the process at once.
// Only one may exist at a time.
class StopSignal {
 public:
  StopSignal();
  ~StopSignal();

  bool raised() const;
  int descriptor() const { return read_end_.get(); }  // readable from the signal on

 private:
  Descriptor read_end_, write_end_;
  struct sigaction old_interrupt_ {};
  struct sigaction old_terminate_ {};
};

// The client has left or fallen silent, so there is nobody to tell.
struct ConnectionLost {};

class Socket {
 public:
  Socket(Descriptor descriptor, const StopSignal& stop, std::chrono::seconds timeout);

  // At least one byte. This and write() throw ConnectionLost.
  size_t read(std::span<char> out);
  void write(std::string_view bytes);

  bool peer_has_left() const;
  bool stopping() const { return stop_.raised(); }

  // Closing with unread input resets the connection, and a client that is still sending would never
  // see our answer. So this ends our side, and discards input for a few seconds.
  void linger();

 private:
  bool wait(short event, std::chrono::milliseconds timeout) const;

  Descriptor descriptor_;
  const StopSignal& stop_;
  std::chrono::seconds timeout_;
};

// Listens on each address of a host, as "localhost" has two.
class Listener {
 public:
  Listener(const std::string& host, uint16_t port);

  uint16_t port() const { return port_; }

  // The next connection, or nothing once the signal is raised.
  std::optional<Descriptor> accept(const StopSignal& stop);

 private:
  std::vector<Descriptor> sockets_;
  uint16_t port_;
};

}  // namespace quoll
