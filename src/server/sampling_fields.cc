#include "server/sampling_fields.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quoll {
namespace {

[[noreturn]] void refuse(std::string_view field, std::string_view remedy = "Leave it out") {
  throw Error(Code::kUnsupported, "Quoll does not support \"{}\". {}.", field, remedy);
}

// Clients send many of llama-server's settings at the values that switch them off. Only another value
// is refused.
void refuse_unsupported_sampling(const Fields& body) {
  constexpr std::pair<const char*, double> kNeutral[] = {{"presence_penalty", 0}, {"frequency_penalty", 0},
                                                         {"repeat_penalty", 1},   {"repetition_penalty", 1},
                                                         {"dry_multiplier", 0},   {"mirostat", 0},
                                                         {"xtc_probability", 0},  {"dynatemp_range", 0},
                                                         {"typical_p", 1},        {"typ_p", 1},
                                                         {"n_indent", 0},         {"best_of", 1}};
  for (const auto& [key, neutral] : kNeutral)
    if (body.number(key).value_or(neutral) != neutral)
      refuse(key, fmt::format("Leave it out, or set it to {}", neutral));

  constexpr std::pair<const char*, double> kOffUpTo[] = {
      {"top_n_sigma", 0}, {"adaptive_target", 0},          {"t_max_predict_ms", 0},
      {"min_keep", 1},    {"reasoning_budget_tokens", -1}, {"thinking_budget_tokens", -1}};
  for (const auto& [key, limit] : kOffUpTo)
    if (body.number(key).value_or(limit) > limit) refuse(key);

  if (const Json* order = body.find("samplers"); order != nullptr && order->is_array()) {
    const Json ours = {"top_k", "top_p", "min_p", "temperature"};
    Json theirs = Json::array();
    for (const Json& name : *order)
      if (std::find(ours.begin(), ours.end(), name) != ours.end()) theirs.push_back(name);
    if (theirs != ours) refuse("samplers", "Its order is top_k, top_p, min_p, temperature");
  } else if (order != nullptr) {
    refuse("samplers");
  }
}

void refuse_unsupported_output(const Fields& body) {
  for (const char* key : {"logit_bias", "grammar", "lora", "suffix", "echo", "post_sampling_probs"}) {
    const Json* value = body.find(key);
    if (value != nullptr && !value->empty() && *value != "" && *value != false) refuse(key);
  }
  if (body.find("json_schema") != nullptr) refuse("json_schema");
  if (const auto format = body.object("response_format");
      format && format->string("type").value_or("text") != "text")
    refuse("response_format", "Leave it out, and describe the format in the prompt");
}

}  // namespace

void read_sampling_fields(const Fields& body, const Engine& /*engine*/, Request& request) {
  refuse_unsupported_sampling(body);
  Sampling& sampling = request.sampling;
  sampling.temperature = body.number("temperature").value_or(sampling.temperature);
  sampling.top_k = body.integer("top_k").value_or(sampling.top_k);
  sampling.top_p = body.number("top_p").value_or(sampling.top_p);
  sampling.min_p = body.number("min_p").value_or(sampling.min_p);
  if (const auto seed = body.integer("seed")) {
    const bool random = *seed == -1 || *seed == 0xFFFFFFFF;  // llama-server reports -1 as unsigned
    sampling.seed = random ? std::nullopt : std::optional(static_cast<uint64_t>(*seed));
  }
}

void read_constraint_fields(const Fields& body, const Engine& /*engine*/, const OutputDemands& demands,
                            Request& /*request*/) {
  refuse_unsupported_output(body);
  if (demands.required || !demands.function.empty()) refuse("tool_choice");
  if (demands.schema != nullptr) refuse("json_schema");
}

Json sampling_json(const Sampling& sampling) {
  return {{"seed", sampling.seed ? static_cast<int64_t>(*sampling.seed) : -1},
          {"temperature", sampling.temperature},
          {"top_k", sampling.top_k},
          {"top_p", sampling.top_p},
          {"min_p", sampling.min_p},
          {"samplers", {"top_k", "top_p", "min_p", "temperature"}}};
}

}  // namespace quoll
