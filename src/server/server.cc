#include "server/server.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <new>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "server/access.h"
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
    {"GET", "/models", list_models},
    {"GET", "/v1/models", list_models},
    {"GET", "/props", report_properties},
    {"POST", "/chat/completions", complete_chat},
    {"POST", "/v1/chat/completions", complete_chat},
    {"POST", "/chat/completions/input_tokens", count_chat_tokens},
    {"POST", "/v1/chat/completions/input_tokens", count_chat_tokens},
    {"POST", "/responses", create_response},
    {"POST", "/v1/responses", create_response},
    {"POST", "/responses/input_tokens", count_response_tokens},
    {"POST", "/v1/responses/input_tokens", count_response_tokens},
    {"POST", "/v1/messages", create_message},
    {"POST", "/v1/messages/count_tokens", count_message_tokens},
    {"POST", "/infill", infill},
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
  exchange.note(body["error"]["message"].get<std::string>());
  const std::string& path = exchange.request().path;
  const std::string text = error_text(path, body);
  if (!exchange.is_streaming()) return exchange.respond(status, text);
  exchange.send_event(text, is_anthropic_route(path) ? "error" : "");
}

void dispatch(const Api& api, std::string_view path, Exchange& exchange) {
  const HttpRequest& request = exchange.request();
  if (answer_operation(api, path, exchange)) return;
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
void handle(const Api& api, std::string_view path, Exchange& exchange) {
  try {
    dispatch(api, path, exchange);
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
  }
}

std::string file_name(const Engine& engine) {
  const std::filesystem::path path = std::filesystem::absolute(engine.path()).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

std::optional<TlsIdentity> read_identity(const ServerOptions& options) {
  if (options.tls_certificate.empty()) return std::nullopt;
  return TlsIdentity(options.tls_certificate, options.tls_key);
}

// The path as the routes name it, or nothing if it lacks the prefix.
std::optional<std::string_view> route_path(std::string_view path, std::string_view prefix) {
  // A base address that ends in a slash leaves one too many.
  const auto drop_extra_slashes = [&] {
    while (path.starts_with("//")) path.remove_prefix(1);
  };
  drop_extra_slashes();
  if (!path.starts_with(prefix)) return std::nullopt;
  path.remove_prefix(prefix.size());
  drop_extra_slashes();
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path;
}

// A body is held as it came, parsed, as a prompt and as tokens.
constexpr size_t kCopiesOfBody = 4;

}  // namespace

struct Server::Parts {
  Parts(ServerOptions server_options, const EngineOptions& engine_options)
      : options(std::move(server_options)),
        max_queue(engine_options.max_queue),
        identity(read_identity(options)),
        listener(options.hosts, options.port, options.share_port),
        access(options, listener.is_loopback()),
        thread([this, held = engine_options.memory.request_bytes / kCopiesOfBody] { serve(held); }) {}

  ~Parts() {
    stop.raise();
    if (thread.joinable()) thread.join();
  }

  void serve(size_t max_held_bytes) {
    serve_http(listener, stop,
               {.admit = [this](Exchange& exchange) { return admit(exchange); },
                .handle = [this](Exchange& exchange) { answer(exchange); },
                .error_body =
                    [](const HttpRequest& request, const Refusal& refusal) {
                      return error_text(request.path, error_json(refusal.status, refusal.message));
                    },
                .tls = identity ? &*identity : nullptr,
                .max_body_bytes = std::min(options.max_body_bytes, max_held_bytes),
                .max_held_bytes = max_held_bytes,
                .max_connections = options.max_connections,
                .timeout = options.timeout});
  }

  std::optional<Refusal> admit(Exchange& exchange) const {
    const HttpRequest& request = exchange.request();
    const std::optional<std::string_view> path = route_path(request.path, options.api_prefix);
    const bool is_health = request.method == "GET" && (path == "/health" || path == "/v1/health");
    if (auto refusal = access.check(exchange, /*needs_key=*/!is_health && request.method != "OPTIONS"))
      return refusal;
    if (!path)
      return Refusal{404, fmt::format("Every route of this server starts with {}.", options.api_prefix)};
    if (!loaded) return Refusal{503, "Loading model"};  // llama-server's words, which scripts wait on
    return std::nullopt;
  }

  void answer(Exchange& exchange) const {
    const HttpRequest& request = exchange.request();
    if (request.method == "OPTIONS") return exchange.respond(200, "", "text/plain");
    handle(*api, *route_path(request.path, options.api_prefix), exchange);
  }

  const ServerOptions options;
  const size_t max_queue;
  const std::optional<TlsIdentity> identity;
  Listener listener;
  const Access access;
  StopSignal stop;
  std::optional<Api> api;
  std::atomic<bool> loaded = false;  // `api` is set
  std::thread thread;
};

Server::Server(const ServerOptions& options, const EngineOptions& engine_options)
    : parts_(std::make_unique<Parts>(options, engine_options)) {
  if (!parts_->listener.is_loopback() && options.api_keys.empty())
    spdlog::warn(
        "Other machines can reach this server, and it has no API key, so anyone on the network can use it. "
        "Add --api-key, or --host 127.0.0.1.");
}

Server::~Server() = default;

void Server::run(Engine& engine, const std::string& name) {
  const ServerOptions& options = parts_->options;
  parts_->api.emplace(Api{.engine = engine,
                          .options = options,
                          .model_name = name.empty() ? file_name(engine) : name,
                          .split_reasoning = options.split_reasoning,
                          .max_queue = parts_->max_queue,
                          .started = unix_time()});
  parts_->stop.catch_signals();
  parts_->loaded = true;
  spdlog::info("Listening on {}{}", parts_->listener.urls(parts_->identity ? "https" : "http"),
               options.api_prefix);
  parts_->thread.join();
  spdlog::info("Stopping");
}

}  // namespace quoll
