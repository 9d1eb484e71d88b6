// The hub's API, and what to do when a request to it fails.
#pragma once

#include <string>
#include <vector>

#include "hub/http.h"
#include "hub/repository.h"
#include "hub/settings.h"

namespace quoll {

// Whether a failure that may pass is waited out. Not if the cache has something to go on with.
enum class Timeouts { kNone, kWait };

// Decides whether a failed request is made again.
class Retries {
 public:
  // `subject` names the repository or file in messages.
  Retries(const HubSettings& settings, std::string subject, Timeouts timeout);

  // Waits and returns if another try may work. Otherwise throws an Error that explains the response.
  void wait_or_throw(const HttpResponse& response);

  // After progress: failures count from nothing again, and more are allowed.
  void renew();

 private:
  struct Count {
    int allowed = 0;
    int made = 0;
  };

  const HubSettings& settings_;
  std::string subject_;
  Count failures_, rate_limits_;
};

// Whether the answer to an address with a commit in it may come from a mirror that knows only `main`. What is
// taken from there instead is still checked against the listing's checksums.
bool may_lack_commits(const HttpResponse& response);

// A repository's `main` branch. The commit and the paths are safe to use in the cache.
struct Listing {
  std::string commit;
  std::vector<RepositoryFile> files;  // an id is empty where the hub gave no usable one
};

Listing list_repository(const HubSettings& settings, const std::string& repository, Timeouts timeout);

std::string file_url(const HubSettings& settings, const std::string& repository, const std::string& revision,
                     const std::string& path);

}  // namespace quoll
