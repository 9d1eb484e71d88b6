// Reads a request of OpenAI's Responses API.
#pragma once

#include <map>
#include <string>

#include "server/api/chat_request.h"

namespace quoll {

// The model knows only plain functions, so namespaces and free-text tools are shown to it as those.
struct ResponsesTool {
  std::string name;
  std::string space;    // its namespace, if it has one
  bool custom = false;  // it takes one text, which the model writes as the parameter "input"
};

struct ResponsesRequest {
  ChatRequest chat;
  std::map<std::string, ResponsesTool> tools;  // by the name that the model sees

  // The tool that the model means by `name`, with or without its namespace.
  ResponsesTool called(const std::string& name) const;
};

// The fields that the other routes have too, under their names there.
Json responses_native_fields(const Fields& body);

ResponsesRequest read_responses_request(const Fields& body, const Fields& native);

}  // namespace quoll
