#pragma once

#include <optional>
#include <string_view>

#include "server/api/api.h"

namespace quoll {

// The path as the routes name it, or nothing if it lacks the prefix.
std::optional<std::string_view> route_path(std::string_view path, std::string_view prefix);

// Finds the handler and the model, and answers. This is the one place where failures become HTTP statuses.
void answer_route(const ServerContext& server, std::string_view path, Exchange& exchange);

}  // namespace quoll
