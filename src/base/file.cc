#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <functional>
#include <string_view>

#include "base/error.h"
#include "base/file_digest.h"
#include "base/system.h"
#include "base/units.h"

namespace quoll {
namespace {

int64_t nanoseconds_of(const std::timespec& time) {
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000U) + time.tv_nsec;
}

}  // namespace

File::File(std::filesystem::path path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) {
    const int cause = errno;
    throw Error(cause == ENOENT ? Code::kNotFound : Code::kSystem,
                "Cannot open {}: {}. Check the path and its permissions.", path_.string(),
                std::strerror(cause));
  }
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    throw Error(Code::kBadFile, "{} is not a regular file. Check the path.", path_.string());
  }
  size_ = static_cast<uint64_t>(status.st_size);
  const auto [written, changed] = file_times(status);
  written_ = nanoseconds_of(written);
  changed_ = nanoseconds_of(changed);
  stamp_ = fmt::format("{} {} {}.{} {}.{}", status.st_ino, size_, written.tv_sec, written.tv_nsec,
                       changed.tv_sec, changed.tv_nsec);
}

File::~File() {
  ::close(descriptor_);
  if (uncached_ >= 0) ::close(uncached_);
}

void File::start_digest() const {
  digest_ = std::make_unique<FileDigest>(size_, std::bind_front(&File::read_plain, this));
}

std::string File::identity() const {
  return digest_ ? fmt::format("{} {:x}", size_, digest_->finish()) : stamp_;
}

void File::read(uint64_t offset, std::span<uint8_t> out) const {
  read_plain(offset, out);
  if (digest_) digest_->add(offset, out);
}

void File::expect(uint64_t offset, size_t count) const { start_caching(descriptor_, offset, count); }

void File::read_plain(uint64_t offset, std::span<uint8_t> out) const {
  constexpr size_t kLargestRead = size_t{1} << 30;  // macOS refuses 2 GiB at once
  while (!out.empty()) {
    const ssize_t got =
        ::pread(descriptor_, out.data(), std::min(out.size(), kLargestRead), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0)
      throw Error(Code::kSystem, "Cannot read {} at byte {}: {}. Check the disk.", path_.string(), offset,
                  std::strerror(errno));
    if (got == 0) require_unchanged();  // or a file that has shrunk would pass for a bad download
    if (got == 0)
      throw Error(Code::kBadFile, "{} ends before byte {}: it is cut short. Download it again.",
                  path_.string(), offset + out.size());
    out = out.subspan(static_cast<size_t>(got));
    offset += static_cast<uint64_t>(got);
  }
}

const uint8_t* File::read_uncached(uint64_t offset, size_t count, uint8_t* room) const {
  std::call_once(reopened_, [&] { uncached_ = reopen_uncached(descriptor_); });
  const size_t lead = offset % kBlock;
  const size_t blocks = round_up(lead + count, kBlock);
  if (uncached_ >= 0 && ::pread(uncached_, room, blocks, static_cast<off_t>(offset - lead)) >=
                            static_cast<ssize_t>(lead + count))
    return room + lead;
  // Some file systems refuse such reads. If the fault is another, the plain read names it.
  read(offset, {room + lead, count});
  forget_cached(descriptor_, offset - lead, blocks);
  return room + lead;
}

std::string File::sample() const {
  constexpr size_t kPlaces = 32, kBytes = 128;
  std::string bytes(kPlaces * kBytes, '\0');
  for (size_t i = 0; i < kPlaces; ++i)
    if (::pread(descriptor_, &bytes[i * kBytes], kBytes, static_cast<off_t>(size_ / kPlaces * i)) < 0)
      return "";
  return bytes;
}

// `cp -p` may put the time of writing back, so the time of change counts too. That also moves when the file
// loses its name, and then only its bytes can tell.
bool File::has_changed() const {
  std::call_once(sampled_, [&] { sample_ = sample(); });
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) return true;
  const auto [written, changed] = file_times(status);
  if (static_cast<uint64_t>(status.st_size) != size_ || nanoseconds_of(written) != written_) return true;
  if (nanoseconds_of(changed) == changed_) return false;

  struct stat named {};
  const bool has_its_name =
      ::stat(path_.c_str(), &named) == 0 && named.st_dev == status.st_dev && named.st_ino == status.st_ino;
  if (has_its_name || sample() != sample_) return true;
  changed_ = nanoseconds_of(changed);
  return false;
}

void File::require_unchanged() const {
  if (has_changed())
    throw Error(Code::kUnavailable,
                "{} has changed since Quoll opened it. Try again once the file is complete.", path_.string());
}

std::string read_whole_file(const std::filesystem::path& path, uint64_t max_bytes) {
  const File file(path);
  if (file.size() > max_bytes)
    throw Error(Code::kBadFile, "{} holds {}, and the limit for such a file is {}. Check the path.",
                path.string(), format_bytes(file.size()), format_bytes(max_bytes));
  std::string text(file.size(), '\0');
  file.read(0, {reinterpret_cast<uint8_t*>(text.data()), text.size()});
  return text;
}

std::string read_text_file(const std::filesystem::path& path, uint64_t max_bytes) {
  std::string text = read_whole_file(path, max_bytes);
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (text.starts_with("version https://git-lfs"))
    throw Error(Code::kBadFile,
                "{} is a Git LFS pointer. Run `git lfs pull`, or download the model with `quoll pull`.",
                path.string());
  return text;
}

}  // namespace quoll
