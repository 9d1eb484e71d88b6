#include "server/server.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <new>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/api.h"
#include "server/http.h"
#include "server/replies.h"

namespace quoll {
namespace {

struct Route {
  std::string_view method;
  std::string_view path;
  Handler* handler;
};

constexpr Route kRoutes[] = {
    {"GET", "/health", report_health},
    {"GET", "/v1/health", report_health},
    {"GET", "/models", list_models},
    {"GET", "/v1/models", list_models},
    {"GET", "/props", report_properties},
    {"POST", "/chat/completions", complete_chat},
    {"POST", "/v1/chat/completions", complete_chat},
    {"POST", "/v1/completions", complete_text},
    {"POST", "/completion", complete_native},
    {"POST", "/completions", complete_native},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {"POST", "/apply-template", apply_template},
};

int status_of(Code code) {
  switch (code) {
    case Code::kInvalidInput:
    case Code::kContextFull: return 400;
    case Code::kNotFound: return 404;
    case Code::kUnsupported: return 501;
    case Code::kUnavailable: return 503;
    case Code::kBadFile:
    case Code::kSystem: break;
  }
  return 500;
}

void report(Exchange& exchange, int status, const Json& body) {
  // As JSON, so that a client's text cannot forge a line of the log.
  const std::string path = to_text(exchange.request().path.substr(0, 200));
  spdlog::log(status == 500 ? spdlog::level::err : spdlog::level::warn, "{}: {} {}", path, status,
              to_text(body["error"]["message"]));
  if (exchange.is_streaming()) return exchange.send_event(to_text(body));
  exchange.respond(status, to_text(body));
}

void dispatch(const Api& api, Exchange& exchange) {
  const HttpRequest& request = exchange.request();
  std::string_view path = request.path;
  // A base address that ends in a slash leaves one too many.
  while (path.starts_with("//")) path.remove_prefix(1);
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);

  const Route* route = std::ranges::find(kRoutes, path, &Route::path);
  if (route == std::end(kRoutes))
    throw Error(Code::kNotFound, "There is no route {}. Chat is at /v1/chat/completions.",
                path.substr(0, 200));
  if (request.method != route->method)
    return report(exchange, 405, error_json(405, fmt::format("{} takes {} requests.", path, route->method)));
  const Json body = route->method == "POST" ? parse_json(request.body, "The request") : Json::object();
  route->handler(api, Fields(body), exchange);
}

// The one place where failures become HTTP statuses.
void handle(const Api& api, Exchange& exchange) {
  try {
    dispatch(api, exchange);
  } catch (const ContextFull& error) {
    Json body = error_json(400, error.what());
    body["error"].update({{"code", "context_length_exceeded"},
                          {"type", "exceed_context_size_error"},
                          {"n_prompt_tokens", error.prompt_tokens},
                          {"n_ctx", error.context}});
    report(exchange, 400, body);
  } catch (const Error& error) {
    report(exchange, status_of(error.code()), error_json(status_of(error.code()), error.what()));
  } catch (const std::bad_alloc&) {
    report(exchange, 500, error_json(500, "Out of memory. Send less, or restart with a lower --parallel."));
  } catch (const std::exception& error) {
    report(exchange, 500, error_json(500, error.what()));
  } catch (const ConnectionLost&) {
    spdlog::info("{}: the client left", to_text(exchange.request().path.substr(0, 200)));
    throw;
  }
}

std::string model_name(const Engine& engine, const ServerOptions& options) {
  if (!options.alias.empty()) return options.alias;
  const std::filesystem::path path = std::filesystem::absolute(engine.path()).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

}  // namespace

struct Server::Parts {
  Parts(Engine& engine, const ServerOptions& server_options)
      : options(server_options),
        api{engine, model_name(engine, options), options.split_reasoning, unix_time()},
        listener(options.host, options.port) {}

  const ServerOptions options;
  const Api api;
  Listener listener;
};

Server::Server(Engine& engine, const ServerOptions& options)
    : parts_(std::make_unique<Parts>(engine, options)) {}

Server::~Server() = default;

std::string Server::url() const {
  const std::string& host = parts_->options.host;
  const bool ipv6 = host.find(':') != std::string::npos;
  return fmt::format("http://{}:{}", ipv6 ? "[" + host + "]" : host, parts_->listener.port());
}

void Server::run() {
  const ServerOptions& options = parts_->options;
  const HttpService service{
      .handle = [&](Exchange& exchange) { handle(parts_->api, exchange); },
      .error_body = [](int status, std::string_view message) { return to_text(error_json(status, message)); },
      .max_body_bytes = options.max_body_bytes,
      .max_connections = options.max_connections,
      .timeout = options.timeout};
  const StopSignal stop;
  spdlog::info("Listening on {}", url());
  serve_http(parts_->listener, stop, service);
  spdlog::info("Stopping");
}

}  // namespace quoll
