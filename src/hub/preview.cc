#include "hub/preview.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace quoll {
namespace {

namespace fs = std::filesystem;

// A header's length is not known before its end, so each request doubles what has come, within these limits.
constexpr uint64_t kLeastRange = 64 << 10, kLargestStep = 2 * kMiB;

constexpr uint64_t kLargestSettingsFile = 256 * kMiB;

// A local file with the size of one on the hub, and as much of its start as has been asked for.
class HollowFile {
 public:
  HollowFile(const HubSettings& settings, const RemoteModel& remote, const RepositoryFile& file,
             fs::path path)
      : settings_(settings),
        repository_(remote.name.repository),
        revision_(remote.commit),
        file_(file),
        path_(std::move(path)) {
    std::error_code failure;
    fs::create_directories(path_.parent_path(), failure);
    stream_.open(path_, std::ios::binary);
    fs::resize_file(path_, file.size, failure);
    if (failure) refuse(failure.message());
  }

  uint64_t filled() const { return filled_; }

  void fill(uint64_t end) {
    end = std::min(end, file_.size);
    Retries retries(settings_, fmt::format("{} of {}", file_.path, repository_), Timeouts::kWait);
    while (filled_ < end) {
      HttpResponse response = request(end);
      if (filled_ == end) break;
      if (may_lack_commits(response) && std::exchange(revision_, "main") != "main") continue;
      if (response.succeeded()) response.failure = "it ended early";
      retries.wait_or_throw(response);
    }
    if (!stream_.flush()) refuse(std::strerror(errno));
  }

 private:
  struct Enough {};

  // A server that ignores the range starts at byte 0, and is cut off.
  HttpResponse request(uint64_t end) {
    std::optional<uint64_t> position;
    const auto take = [&](const HttpResponse& response, std::string_view bytes) {
      if (!position) position = response.status == 200 ? 0 : filled_;
      const uint64_t known = std::min<uint64_t>(filled_ - std::min(filled_, *position), bytes.size());
      const std::string_view wanted = bytes.substr(known, end - filled_);
      stream_ << wanted;
      filled_ += wanted.size();
      *position += bytes.size();
      if (*position > end) throw Enough();
    };
    try {
      return http_get(settings_, file_url(settings_, repository_, revision_, file_.path), {filled_, end},
                      take);
    } catch (const Enough&) {
      return {};
    }
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    throw Error(Code::kUnavailable,
                "Cannot write a temporary file for the header of {}: {}. Set TMPDIR to another folder.",
                file_.path, cause);
  }

  const HubSettings& settings_;
  std::string repository_, revision_;
  const RepositoryFile& file_;
  fs::path path_;
  std::ofstream stream_;
  uint64_t filled_ = 0;
};

}  // namespace

const Listing& Preview::listing(const HubSettings& settings, const std::string& repository,
                                Timeouts timeout) {
  if (failures_.contains(repository)) throw Error(failures_.at(repository));
  try {
    if (!listings_.contains(repository))
      listings_[repository] = list_repository(settings, repository, timeout);
  } catch (const Error& error) {
    failures_.emplace(repository, error);
    throw;
  }
  return listings_.at(repository);
}

fs::path Preview::copy(const HubSettings& settings, const RemoteModel& remote) {
  if (!folder_) folder_.emplace("plan");
  const fs::path root = folder_->path() / remote.name.repository;
  for (const RepositoryFile& file : remote.model.files) {
    const fs::path path = root / file.path;
    if (copied_.contains(path) || (path.filename() == "tokenizer.json" && !with_tokenizers_)) continue;
    HollowFile hollow(settings, remote, file, path);
    if (file.path.ends_with(".json") || file.path.ends_with(".jinja")) {
      if (file.size > kLargestSettingsFile)
        throw Error(Code::kBadFile,
                    "{} of {} holds {}, which is too much for settings. Choose another repository.",
                    file.path, remote.name.repository, format_bytes(file.size));
      hollow.fill(file.size);
    } else {
      // Only a model's first part has the vocabulary. A projector has none.
      uint64_t unknown = 0;
      const bool is_first = file.path == remote.model.entry &&
                            select_companion(Companion::kProjector, {&file, 1}, "") == nullptr;
      uint64_t& usual = is_first ? header_bytes_[remote.name.repository] : unknown;
      uint64_t length = 0;
      walk_(File(path), [&](uint64_t needed) {
        const uint64_t filled = hollow.filled();
        if (needed > filled)
          hollow.fill(std::max({needed, usual + kLeastRange, filled + std::min(filled, kLargestStep)}));
        length = needed;
        return hollow.filled();
      });
      usual = length;
    }
    copied_.insert(path);
  }
  return remote.model.entry.empty() ? root : root / remote.model.entry;
}

std::string Preview::reworded(std::string message) const {
  if (!folder_) return message;
  const std::string prefix = folder_->path().string() + "/";
  for (size_t at = message.find(prefix); at != std::string::npos; at = message.find(prefix, at))
    message.erase(at, prefix.size());
  return message;
}

void Preview::delete_copies() {
  folder_.reset();
  copied_.clear();
}

}  // namespace quoll
