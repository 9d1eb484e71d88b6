#include "server/page.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/strings.h"
#include "hub/repository.h"
#include "server/api/replies.h"

namespace quoll {
namespace {

// Whatever a reply gets past the sanitiser can neither run nor reach another host.
constexpr std::string_view kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; media-src 'self' "
    "data: "
    "blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

constexpr uint64_t kMaxPageFileBytes = uint64_t{32} << 20;

constexpr std::pair<std::string_view, std::string_view> kFileTypes[] = {
    {".html", "text/html; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".mjs", "text/javascript; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".json", "application/json"},
    {".svg", "image/svg+xml"},
    {".png", "image/png"},
    {".jpg", "image/jpeg"},
    {".ico", "image/x-icon"},
    {".woff2", "font/woff2"},
    {".wasm", "application/wasm"},
};

std::string_view file_type(std::string_view path) {
  for (const auto& [ending, type] : kFileTypes)
    if (path.ends_with(ending)) return type;
  return {};
}

std::string page_file_name(std::string_view path) {
  if (path.size() <= 1) return "index.html";
  return percent_decoded(path.substr(path.starts_with("/ui/") ? 4 : 1));
}

std::optional<std::string> read_page_file(const ServerOptions& options, const std::string& name) {
  if (!options.page_folder.empty() && is_safe_path(name) && ("/" + name).find("/.") == std::string::npos) {
    try {
      return read_whole_file(options.page_folder / name, kMaxPageFileBytes);
    } catch (const Error&) {
      // The built-in file, if there is one, stands in.
    }
  }
  const std::span<const EmbeddedFile> files = embedded_files();
  const auto file = std::ranges::find(files, name, &EmbeddedFile::path);
  return file == files.end() ? std::nullopt : std::optional<std::string>(file->contents);
}

}  // namespace

bool is_page_path(const ServerOptions& options, std::string_view path) {
  return options.page && (path.empty() || path == "/" || (path.starts_with('/') && !file_type(path).empty()));
}

void send_page(const ServerOptions& options, std::string_view path, Exchange& exchange) {
  if (path.empty()) {  // the page's addresses are relative, so it needs the prefix's final slash
    exchange.add_header("Location", options.api_prefix + "/");
    return exchange.respond(307, "", "text/plain");
  }
  const std::string name = page_file_name(path);
  const std::optional<std::string> contents = read_page_file(options, name);
  if (!contents)
    return exchange.respond(404, to_text(error_json(404, "The web page has no such file. It is at /.")));
  if (options.page_folder.empty()) exchange.add_header("Content-Security-Policy", kContentPolicy);
  exchange.add_header("Cache-Control", "no-cache");
  exchange.add_header("Referrer-Policy", "no-referrer");
  exchange.respond(200, *contents, file_type(name));
}

}  // namespace quoll
