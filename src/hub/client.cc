#include "hub/client.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "base/units.h"

namespace quoll {
namespace {

using Json = nlohmann::json;
using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr milliseconds kFirstWait{250};
constexpr seconds kLongestWait{60};
constexpr size_t kLargestAnswer = 32'000'000;
constexpr int kMostPages = 100;  // of 1,000 files each

bool may_pass(const HttpResponse& response) {
  return !response.failure.empty() || response.status == 408 || response.status == 429 ||
         response.status >= 500;
}

Error explain(const std::string& subject, const HttpResponse& response) {
  const std::string& host = response.host;
  if (response.status == 0)
    return {Code::kUnavailable,
            "Cannot reach {} for {}: {}. Check the network and HF_ENDPOINT, or name a local model with -m.",
            host, subject, response.failure};
  if (!response.failure.empty())
    return {Code::kUnavailable,
            "The transfer of {} from {} broke off: {}. Run the command again to resume it.", subject, host,
            response.failure};
  switch (response.status) {
    case 401:  // also the hub's answer to a stranger who asks for a repository that does not exist
      return {
          Code::kNotFound,
          "{} wants a login for {} (HTTP 401). Check the spelling; for a private or gated repository, set "
          "HF_TOKEN to a valid token.",
          host, subject};
    case 403:
      return {Code::kNotFound,
              "{} refuses access to {} (HTTP 403). If it is gated, accept its terms on its page and set "
              "HF_TOKEN.",
              host, subject};
    case 404: return {Code::kNotFound, "{} does not have {} (HTTP 404). Check the spelling.", host, subject};
    case 429:
      return {Code::kUnavailable,
              "{} limits the rate of requests for {} (HTTP 429). Try again later; with HF_TOKEN the limit is "
              "higher.",
              host, subject};
    default:
      return {Code::kUnavailable, "{} failed to send {} (HTTP {}). Try again later.", host, subject,
              response.status};
  }
}

Error not_a_hub(const HubSettings& settings, const std::string& repository, std::string_view problem) {
  return {Code::kUnavailable, "The answer of {} about {} {}. Check HF_ENDPOINT, and any proxy or login page.",
          settings.endpoint, repository, problem};
}

struct Page {
  Json body;
  std::string next;  // the address of the following page, if there is one
};

// From the header `Link: <address>; rel="next"`.
std::string next_page(const std::string& link) {
  const size_t relation = link.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const size_t open = link.rfind('<', relation);
  const size_t close = link.rfind('>', relation);
  return open < close && close != std::string::npos ? link.substr(open + 1, close - open - 1) : "";
}

Page get_page(const HubSettings& settings, const std::string& repository, const std::string& url,
              int allowed) {
  for (Retries retries(repository, allowed);;) {
    std::string text;
    const HttpResponse response =
        http_get(settings, url, 0, [&](const HttpResponse&, std::string_view bytes) {
          if (text.size() + bytes.size() > kLargestAnswer)
            throw not_a_hub(settings, repository, "is longer than " + format_bytes(kLargestAnswer));
          text += bytes;
        });
    if (response.succeeded()) {
      try {
        return {parse_json_text<Json>(text), next_page(response.header("link"))};
      } catch (const JsonFault& fault) {
        throw not_a_hub(settings, repository, fault.what());
      }
    }
    if (response.status == 0) throw explain(repository, response);  // no network: say so at once
    retries.wait_or_throw(response);
  }
}

std::string text_at(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_string() ? found->get<std::string>() : "";
}

// Empty unless it is a hash of that many digits.
std::string hash_at(const Json& object, const char* key, size_t digits) {
  const std::string hash = text_at(object, key);
  return hash.size() == digits && hash.find_first_not_of("0123456789abcdef") == std::string::npos ? hash : "";
}

void add_file(const Json& entry, std::vector<RepositoryFile>& files) {
  const std::string path = text_at(entry, "path");
  if (text_at(entry, "type") != "file" || !is_safe_path(path)) return;
  const auto size = entry.find("size");
  if (size == entry.end() || !size->is_number_unsigned()) return;
  const auto large = entry.find("lfs");
  const bool is_large = large != entry.end() && large->is_object();
  files.push_back(
      {path, size->get<uint64_t>(), is_large ? hash_at(*large, "oid", 64) : hash_at(entry, "oid", 40)});
}

}  // namespace

void Retries::wait_or_throw(const HttpResponse& response) {
  const seconds asked(parse_integer<int>(response.header("retry-after")).value_or(0));
  if (left_ == 0 || !may_pass(response) || asked > kLongestWait) throw explain(subject_, response);
  const milliseconds wait = std::max<milliseconds>(asked, kFirstWait * (1 << made_));
  --left_;
  ++made_;
  spdlog::warn("{}: {}. Trying again in {:g} s.", subject_,
               response.failure.empty() ? fmt::format("HTTP {}", response.status) : response.failure,
               std::chrono::duration<double>(wait).count());
  std::this_thread::sleep_for(wait);
}

void Retries::renew(int allowed) {
  left_ = allowed;
  made_ = 0;
}

Listing list_repository(const HubSettings& settings, const std::string& repository, int retries) {
  const std::string api = settings.endpoint + "/api/models/" + repository;
  // Not api/models/REPO/refs, which some mirrors refuse.
  Listing listing{hash_at(get_page(settings, repository, api + "/revision/main", retries).body, "sha", 40)};
  if (listing.commit.empty()) throw not_a_hub(settings, repository, "names no commit");

  std::string url = api + "/tree/" + listing.commit + "?recursive=true";
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == kMostPages)
      throw not_a_hub(settings, repository, fmt::format("has over {} pages", kMostPages));
    const Page page = get_page(settings, repository, url, retries);
    if (!page.body.is_array()) throw not_a_hub(settings, repository, "is not a list of files");
    for (const Json& entry : page.body) add_file(entry, listing.files);
    url = page.next;
  }
  return listing;
}

std::string file_url(const HubSettings& settings, const std::string& repository, const std::string& commit,
                     const std::string& path) {
  return fmt::format("{}/{}/resolve/{}/{}", settings.endpoint, repository, commit, escape_url_path(path));
}

}  // namespace quoll
