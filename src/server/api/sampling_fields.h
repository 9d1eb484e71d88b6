// Reads the fields that decide how tokens are chosen. They are the same on every route:
//
//   Request request = engine.new_request(chat_prompt, /*with_tools=*/!conversation.tools.empty());
//   read_sampling_fields(body, engine, request);
//   read_constraint_fields(body, engine, {.tools = conversation.tools, .required = true}, request);
//
// The route then passes `request.warnings` on to the client. They have been logged.
#pragma once

#include <span>
#include <string>

#include "engine/engine.h"
#include "server/api/fields.h"

namespace quoll {

// Every sampler and penalty, "seed", "logit_bias", "post_sampling_probs", "n_indent", "t_max_predict_ms"
// and "reasoning_budget_tokens" with its aliases. Absent fields leave `request` as it is.
void read_sampling_fields(const Fields& body, const Engine& engine, Request& request);

// What a route has read from fields of its own API.
struct OutputConstraints {
  std::span<const std::string> tools;  // as in Conversation; empty if the model may call none
  bool required = false;               // the reply must be a call
  std::string function;                // if not empty, a call of this one
  bool parallel_calls = true;
  const Json* schema = nullptr;  // of the answer; it takes the place of "response_format"
};

// Compiles "grammar", "json_schema", "response_format" and `demands` into `request.grammar`. With a schema
// and tools that are not required, the reply may be either.
void read_constraint_fields(const Fields& body, const Engine& engine, const OutputConstraints& constraints,
                            Request& request);

// The settings under the names of their fields, for "generation_settings", /props and /slots.
Json sampling_json(const Sampling& sampling);

}  // namespace quoll
