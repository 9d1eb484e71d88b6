#include "server/http.h"

#include <atomic>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <list>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace quoll {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;

constexpr size_t kMaxHeaderBytes = 32 << 10;
constexpr size_t kReadBytes = 64 << 10;
constexpr size_t kMaxRefusals = 64;  // threads that tell clients beyond the limit why they are refused

// A request that cannot be read to its end, so that the connection closes after the answer.
struct Refusal {
  int status;
  std::string message;
};

class Connection final : public Exchange {
 public:
  Connection(Socket socket, const HttpService& service) : socket_(std::move(socket)), service_(service) {}

  void serve() {
    try {
      do {
        read_request();
        service_.handle(*this);
        if (streaming_ && !old_protocol_ && !head_only_) socket_.write("0\r\n\r\n");
      } while (keep_alive_);
      socket_.linger();
    } catch (const Refusal& refusal) {
      refuse(refusal);
    }
  }

  void refuse(const Refusal& refusal) {
    keep_alive_ = false;
    respond(refusal.status, service_.error_body(refusal.status, refusal.message));
    socket_.linger();
  }

  const HttpRequest& request() const override { return request_; }

  void respond(int status, std::string_view json) override {
    socket_.write(head(status, fmt::format("Content-Type: application/json; charset=utf-8\r\n"
                                           "Content-Length: {}\r\n",
                                           json.size())));
    if (!head_only_) socket_.write(json);
  }

  void start_events() override {
    streaming_ = true;
    if (old_protocol_) keep_alive_ = false;  // HTTP/1.0 has no chunks: closing marks the end
    socket_.write(head(200, fmt::format("Content-Type: text/event-stream\r\nCache-Control: no-cache\r\n"
                                        "X-Accel-Buffering: no\r\n{}",
                                        old_protocol_ ? "" : "Transfer-Encoding: chunked\r\n")));
  }

  void send_event(std::string_view data) override {
    const std::string event = fmt::format("data: {}\n\n", data);
    socket_.write(old_protocol_ ? event : fmt::format("{:x}\r\n{}\r\n", event.size(), event));
  }

  bool is_streaming() const override { return streaming_; }

  void check_wanted() const override {
    if (socket_.peer_has_left()) throw ConnectionLost{};
    if (socket_.stopping()) throw Error(Code::kUnavailable, "The server is stopping.");
  }

 private:
  using Parser = http::request_parser<http::string_body>;

  std::string head(int status, std::string_view fields) const {
    return fmt::format(
        "HTTP/1.1 {} {}\r\nServer: quoll\r\nX-Content-Type-Options: nosniff\r\n"
        "Connection: {}\r\n{}\r\n",
        status, std::string(http::obsolete_reason(static_cast<http::status>(status))),
        keep_alive_ ? "keep-alive" : "close", fields);
  }

  void read_request() {
    request_ = {};
    streaming_ = head_only_ = false;
    Parser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(service_.max_body_bytes);
    while (!parser.is_header_done()) feed(parser);

    auto& message = parser.get();
    old_protocol_ = message.version() < 11;
    if (!parser.is_done() && !old_protocol_ && beast::iequals(message[http::field::expect], "100-continue"))
      socket_.write("HTTP/1.1 100 Continue\r\n\r\n");
    while (!parser.is_done()) feed(parser);

    const auto encoding = message[http::field::content_encoding];
    if (!encoding.empty() && !beast::iequals(encoding, "identity"))
      throw Refusal{415, "The request's body is compressed. Send it without Content-Encoding."};

    keep_alive_ = message.keep_alive();
    head_only_ = message.method() == http::verb::head;
    const std::string target(message.target());
    request_ = {.method = head_only_ ? "GET" : std::string(message.method_string()),
                .path = target.substr(0, target.find('?')),
                .body = std::move(message.body())};
  }

  // Takes the parser one step further, or else reads more for it.
  void feed(Parser& parser) {
    beast::error_code error = http::error::need_more;
    if (input_.size() > 0) {
      error = {};
      input_.consume(parser.put(input_.data(), error));
    }
    if (!error) return;
    if (error == http::error::body_limit)
      throw Refusal{413, fmt::format("The request is larger than {}, which is the limit. Send less.",
                                     format_bytes(service_.max_body_bytes))};
    // The parser does not limit a chunk's own header or the trailer, which would pile up here.
    if (error == http::error::header_limit ||
        (error == http::error::need_more && input_.size() > kMaxHeaderBytes))
      throw Refusal{
          431, fmt::format("The request's headers are larger than {} bytes. Send fewer.", kMaxHeaderBytes)};
    if (error != http::error::need_more)
      throw Refusal{400,
                    fmt::format("The request is not valid HTTP: {}. The address must start with http://.",
                                error.message())};
    input_.commit(socket_.read({static_cast<char*>(input_.prepare(kReadBytes).data()), kReadBytes}));
  }

  Socket socket_;
  const HttpService& service_;
  beast::flat_buffer input_;  // may hold the start of the next request

  HttpRequest request_;
  bool keep_alive_ = false;
  bool old_protocol_ = false;
  bool head_only_ = false;
  bool streaming_ = false;
};

// A connection's thread.
class Worker {
 public:
  Worker(Socket socket, const HttpService& service, bool admitted)
      : thread_([this, &service, admitted, own = std::move(socket)]() mutable {
          run(std::move(own), service, admitted);
          done_ = true;
        }) {}
  ~Worker() { thread_.join(); }

  bool done() const { return done_; }

 private:
  static void run(Socket socket, const HttpService& service, bool admitted) {
    try {
      Connection connection(std::move(socket), service);
      if (admitted) return connection.serve();
      connection.refuse({503, fmt::format("The server has {} connections open, which is the limit. Close "
                                          "some, or try again later.",
                                          service.max_connections)});
    } catch (const ConnectionLost&) {
      // Nobody is left to answer.
    } catch (const std::exception&) {
      // The handler reports its own failures. This is no memory even for that, so closing must do.
    }
  }

  std::atomic<bool> done_ = false;
  std::thread thread_;
};

}  // namespace

void serve_http(Listener& listener, const StopSignal& stop, const HttpService& service) {
  std::list<Worker> served, refused;
  while (std::optional<Descriptor> descriptor = listener.accept(stop)) {
    served.remove_if(std::mem_fn(&Worker::done));
    refused.remove_if(std::mem_fn(&Worker::done));
    const bool admitted = served.size() < service.max_connections;
    if (!admitted && refused.size() >= kMaxRefusals) continue;
    try {
      (admitted ? served : refused)
          .emplace_back(Socket(std::move(*descriptor), stop, service.timeout), service, admitted);
    } catch (const std::exception&) {
      // The system has no thread to give. This connection closes, and the others go on.
    }
  }
}

}  // namespace quoll
