// The web page's files. They hold nothing of the user's, so they need neither a key nor a model.
#pragma once

#include <span>
#include <string_view>

#include "server/http/http.h"
#include "server/options.h"

namespace quoll {

struct EmbeddedFile {
  std::string_view path;  // below web/
  std::string_view contents;
};

// Written at build time, by cmake/embed.cmake.
std::span<const EmbeddedFile> embedded_files();

// Both take the path as the routes name it.
bool is_page_path(const ServerOptions& options, std::string_view path);
void send_page(const ServerOptions& options, std::string_view path, Exchange& exchange);

}  // namespace quoll
