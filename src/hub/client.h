// The hub's API, and what to do when a request to it fails.
#pragma once

#include <string>
#include <vector>

#include "hub/http.h"
#include "hub/repository.h"
#include "hub/settings.h"

namespace quoll {

// Decides whether a failed request is made again.
class Retries {
 public:
  // `subject` names the repository or file in messages.
  Retries(std::string subject, int allowed) : subject_(std::move(subject)), left_(allowed) {}

  // Waits and returns if another try may work. Otherwise throws an Error that explains the response.
  void wait_or_throw(const HttpResponse& response);

  // After progress: failures count from nothing again.
  void renew(int allowed);

 private:
  std::string subject_;
  int left_;
  int made_ = 0;
};

// A repository's `main` branch. The commit and the paths are safe to use in the cache.
struct Listing {
  std::string commit;
  std::vector<RepositoryFile> files;  // an id is empty where the hub gave no usable one
};

Listing list_repository(const HubSettings& settings, const std::string& repository, int retries);

std::string file_url(const HubSettings& settings, const std::string& repository, const std::string& commit,
                     const std::string& path);

}  // namespace quoll
