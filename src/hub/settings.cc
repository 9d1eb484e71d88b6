#include "hub/settings.h"

#include <pwd.h>
#include <unistd.h>

#include <fstream>
#include <initializer_list>

#include "base/error.h"
#include "base/strings.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names)
    if (auto value = environment_variable(name)) return value;
  return std::nullopt;
}

fs::path home_folder() {
  if (const auto home = environment_variable("HOME")) return *home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : "/";
}

std::optional<fs::path> first_path(std::initializer_list<const char*> names) {
  const auto value = first_variable(names);
  if (!value) return std::nullopt;
  return expand_path(*value);
}

HubToken find_token(const fs::path& home) {
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})
    if (const auto text = environment_variable(name)) return {*text, name};
  HubToken token{.source = first_path({"HF_TOKEN_PATH"}).value_or(home / "token").string()};
  std::ifstream(token.source) >> token.text;
  return token;
}

bool is_on(const std::optional<std::string>& value) {
  const std::string word = ascii_lowercase(value.value_or(""));
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

}  // namespace

// Service files and .env files pass "~" on unexpanded, and huggingface_hub expands it.
fs::path expand_path(const std::string& text) {
  if (text == "~" || text.starts_with("~/")) return home_folder().string() + text.substr(1);
  return fs::absolute(text);
}

fs::path user_cache_folder() { return first_path({"XDG_CACHE_HOME"}).value_or(home_folder() / ".cache"); }

HubSettings HubSettings::from_environment() {
  const fs::path home = first_path({"HF_HOME"}).value_or(user_cache_folder() / "huggingface");

  HubSettings settings;
  settings.cache =
      first_path({"LLAMA_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}).value_or(home / "hub");
  settings.offline = is_on(environment_variable("HF_HUB_OFFLINE"));
  settings.certificates = first_variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}).value_or("");
  settings.endpoint = first_variable({"MODEL_ENDPOINT", "HF_ENDPOINT"}).value_or(settings.endpoint);
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();

  settings.token = find_token(home);

  if (const auto timeout = environment_variable("HF_HUB_DOWNLOAD_TIMEOUT")) {
    const auto seconds = parse_integer<int>(*timeout);
    if (!seconds || *seconds < 1)
      throw Error(Code::kInvalidInput,
                  "HF_HUB_DOWNLOAD_TIMEOUT is \"{}\". Set it to a whole number of seconds, or unset it.",
                  *timeout);
    settings.stall_timeout = std::chrono::seconds(*seconds);
  }
  return settings;
}

}  // namespace quoll
