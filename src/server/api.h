// The routes' handlers. Each answers the exchange, or throws an error for the server to report.
#pragma once

#include <cstdint>
#include <string>

#include "engine/engine.h"
#include "server/fields.h"
#include "server/http.h"
#include "server/server.h"

namespace quoll {

// What the handlers share.
struct Api {
  Engine& engine;
  const ServerOptions& options;
  std::string model_name;
  bool split_reasoning = true;
  size_t max_queue = 0;
  int64_t started = 0;  // Unix time
};

using Handler = void(const Api& api, const Fields& body, Exchange& exchange);

// generation_api.cc
Handler complete_chat, complete_text, complete_native, infill;

// anthropic_api.cc
Handler create_message, count_message_tokens;

// responses_api.cc
Handler create_response, count_response_tokens;

// model_api.cc
Handler list_models, report_properties, tokenize, detokenize, apply_template, count_chat_tokens;

// operation_api.cc. Answers the exchange and returns true, if `path` is one of its routes.
bool answer_operation(const Api& api, std::string_view path, Exchange& exchange);

}  // namespace quoll
