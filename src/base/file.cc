#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string_view>

#include "base/error.h"
#include "base/system.h"
#include "base/units.h"

namespace quoll {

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
  written_ = written;
  stamp_ = fmt::format("{} {} {}.{} {}.{}", status.st_ino, size_, written.tv_sec, written.tv_nsec,
                       changed.tv_sec, changed.tv_nsec);
}

File::~File() {
  ::close(descriptor_);
  if (uncached_ >= 0) ::close(uncached_);
}

void File::read(uint64_t offset, std::span<uint8_t> out) const {
  constexpr size_t kLargestRead = size_t{1} << 30;  // macOS refuses 2 GiB at once
  while (!out.empty()) {
    const ssize_t got =
        ::pread(descriptor_, out.data(), std::min(out.size(), kLargestRead), static_cast<off_t>(offset));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0)
      throw Error(Code::kSystem, "Cannot read {} at byte {}: {}. Check the disk.", path_.string(), offset,
                  std::strerror(errno));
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

void File::require_unchanged() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0)
    throw Error(Code::kSystem, "Cannot read {}: {}. Check the disk.", path_.string(), std::strerror(errno));
  const std::timespec written = file_times(status).written;
  if (static_cast<uint64_t>(status.st_size) != size_ || written.tv_sec != written_.tv_sec ||
      written.tv_nsec != written_.tv_nsec)
    throw Error(Code::kSystem,
                "{} has changed since Quoll opened it, and is still being read. Restart Quoll.",
                path_.string());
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
