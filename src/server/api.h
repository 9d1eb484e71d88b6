// The routes' handlers. Each answers the exchange, or throws an error for the server to report.
#pragma once

#include <cstdint>
#include <string>

#include "engine/engine.h"
#include "server/fields.h"
#include "server/http.h"

namespace quoll {

// What the handlers share.
struct Api {
  Engine& engine;
  std::string model_name;
  bool split_reasoning = true;
  int64_t started = 0;  // Unix time
};

using Handler = void(const Api& api, const Fields& body, Exchange& exchange);

// generation_api.cc
Handler complete_chat, complete_text, complete_native;

// model_api.cc
Handler report_health, list_models, report_properties, tokenize, detokenize, apply_template;

}  // namespace quoll
