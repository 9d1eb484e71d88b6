#include "engine/cache/disk_cache.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "base/units.h"

namespace quoll {
namespace {

using Clock = std::chrono::steady_clock;
using Parts = std::vector<std::shared_ptr<Buffer>>;

// Docker sends SIGKILL ten seconds after SIGTERM.
constexpr std::chrono::seconds kTimeToFinish{8};

// Faulting memory in costs more than reading, and both are shared out well.
constexpr size_t kMaxReaders = 4;

// A snapshot's files are numbered: its full pages, then its state.
size_t state_index(const Sequence& sequence) {
  return sequence.pages().empty() ? 0 : sequence.length() / kPageTokens;
}

Parts parts_of(const Sequence& sequence, size_t index) {
  if (index < state_index(sequence)) return {sequence.pages()[index]};
  Parts parts;
  if (index < sequence.pages().size()) parts.push_back(sequence.pages()[index]);
  if (sequence.recurrent() != nullptr) parts.push_back(sequence.recurrent());
  return parts;
}

uint64_t file_bytes(const Parts& parts) {
  uint64_t payload = 0;
  for (const auto& part : parts) payload += part->size();
  return CacheFolder::file_bytes(payload);
}

std::vector<CacheFile> files_of(const Key& model, ScopedTokens prefix, size_t pages) {
  const KeyChain keys(model, prefix.scope, prefix.tokens);
  std::vector<CacheFile> files;
  for (size_t page = 0; page < pages; ++page) files.push_back({keys.page(page)});
  files.push_back({keys.state(prefix.tokens.size()), prefix.tokens.size()});
  return files;
}

// Under `ulimit -f`, a write that is too long then fails instead of ending the process.
void block_file_size_signal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGXFSZ);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

}  // namespace

DiskCache::DiskCache(const std::filesystem::path& folder, uint64_t limit, const Key& model)
    : folder_(folder, limit), limit_(limit), model_(model) {
  folder_.create();
  used_ = folder_.trim(0).used;
  refresh();
  writer_ = std::thread([this] { write_queued(); });
}

DiskCache::~DiskCache() {
  {
    const std::lock_guard lock(mutex_);
    deadline_ = Clock::now() + kTimeToFinish;
  }
  changed_.notify_all();
  writer_.join();
}

void DiskCache::refresh() {
  Index index;
  for (std::string& name : folder_.names()) {
    if (const auto length = CacheFile::state_length_in(name)) index.state_lengths.insert(*length);
    index.names.insert(std::move(name));
  }
  const std::lock_guard lock(mutex_);
  std::swap(index_, index);
}

size_t DiskCache::find(ScopedTokens prompt, size_t beyond) const {
  const std::span<const Token> tokens = prompt.tokens;
  const std::lock_guard lock(mutex_);
  const auto first = index_.state_lengths.upper_bound(beyond);
  if (first == index_.state_lengths.end() || *first > tokens.size()) return 0;

  const KeyChain keys(model_, prompt.scope, tokens);
  const auto has = [&](const CacheFile& file) { return index_.names.contains(file.name()); };
  size_t pages = 0;
  while (pages < tokens.size() / kPageTokens && has({keys.page(pages)})) ++pages;
  const size_t longest = std::min(tokens.size(), (pages + 1) * kPageTokens - 1);
  if (longest < *first) return 0;
  for (auto length = index_.state_lengths.upper_bound(longest); length != first;) {
    --length;
    if (has({keys.state(*length), *length})) return *length;
  }
  return 0;
}

bool DiskCache::read_file(const CacheFile& file, std::span<const std::shared_ptr<Buffer>> parts) {
  try {
    if (folder_.read(file, parts)) return true;
  } catch (const Error& error) {
    ++errors_;
    spdlog::warn("{} It is discarded, and its tokens are computed again.", error.what());
  }
  const std::string name = file.name();
  const std::lock_guard lock(mutex_);
  index_.names.erase(name);
  return false;
}

std::shared_ptr<const DiskRead> DiskCache::read(ScopedTokens prefix, Sequence sequence, size_t known_pages) {
  std::vector<CacheFile> files = files_of(model_, prefix, state_index(sequence));
  auto read = std::make_shared<DiskRead>(std::move(sequence));
  const std::lock_guard lock(mutex_);
  readers_.push_back(
      std::async(std::launch::async, [this, weak = std::weak_ptr(read), files = std::move(files),
                                      known_pages] { read_files(weak, files, known_pages); }));
  return read;
}

void DiskCache::read_files(const std::weak_ptr<DiskRead>& read, std::span<const CacheFile> files,
                           size_t first) {
  const size_t count = files.size() - first;
  std::atomic<size_t> taken = 0, done = 0;
  const auto read_some = [&] {
    for (size_t turn = taken++; turn < count; turn = taken++) {
      const size_t index = files.size() - 1 - turn;  // the state is the largest, so it goes first
      std::shared_ptr<const DiskRead> alive = read.lock();
      if (alive == nullptr) return;
      const Parts parts = parts_of(alive->sequence, index);
      alive = nullptr;
      if (read_file(files[index], parts))
        ++done;
      else
        taken = count;
    }
  };
  try {
    std::vector<std::future<void>> threads;
    while (threads.size() + 1 < std::min({count, usable_cores(), kMaxReaders}))
      threads.push_back(std::async(std::launch::async, read_some));
    read_some();
    for (std::future<void>& thread : threads) thread.get();
  } catch (const std::exception& error) {
    spdlog::warn("A cached prompt cannot be read, and is computed again: {}", error.what());
  }
  if (done == count) ++reads_;
  if (const auto alive = read.lock())
    alive->state = done == count ? DiskRead::State::kDone : DiskRead::State::kFailed;
}

bool DiskCache::is_busy() {
  const std::lock_guard lock(mutex_);
  readers_.remove_if([](const std::future<void>& reader) {
    return reader.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  return writing_ || !queue_.empty() || !readers_.empty();
}

void DiskCache::save(const std::shared_ptr<Snapshot>& snapshot) {
  {
    const std::lock_guard lock(mutex_);
    std::erase_if(queue_, [&](const std::weak_ptr<Snapshot>& queued) {
      const bool same = !queued.owner_before(snapshot) && !snapshot.owner_before(queued);
      if (same) --snapshot->unsaved;
      return same || queued.expired();
    });
    queue_.push_back(snapshot);
    ++snapshot->unsaved;
  }
  changed_.notify_all();
}

void DiskCache::flush() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.empty() && !writing_; });
}

void DiskCache::write_queued() {
  lower_thread_priority();
  block_file_size_signal();
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return deadline_ || !queue_.empty(); });
    if (queue_.empty() || (deadline_ && Clock::now() > *deadline_)) return;
    const std::weak_ptr<Snapshot> snapshot = std::move(queue_.front());
    queue_.pop_front();
    writing_ = true;
    lock.unlock();
    try {
      write(snapshot);
    } catch (const std::exception& error) {
      ++errors_;
      if (!std::exchange(failing_, true))
        spdlog::warn("A prompt is cached in memory only. {} See --cache-dir and --cache-disk.", error.what());
    }
    if (const auto alive = snapshot.lock()) --alive->unsaved;
    lock.lock();
    writing_ = false;
    changed_.notify_all();
  }
}

// The snapshot is held for moments only, so that evicting it frees all but the buffers of one file.
void DiskCache::write(const std::weak_ptr<Snapshot>& snapshot) {
  std::shared_ptr<const Snapshot> alive = snapshot.lock();
  if (alive == nullptr) return;
  const std::string scope = alive->scope;
  const std::vector<Token> tokens = alive->tokens;
  const bool wanted = alive->priority != Priority::kLow;
  const size_t pages = state_index(alive->sequence);
  const uint64_t page_bytes = file_bytes(parts_of(alive->sequence, 0));
  const uint64_t state_bytes = file_bytes(parts_of(alive->sequence, pages));
  alive = nullptr;

  const std::vector<CacheFile> files = files_of(model_, {scope, tokens}, pages);
  if (!wanted) return folder_.demote(files.back());

  // Files are removed in the order of their times. Each is given an earlier one than those it needs.
  const auto touch_all = [&] {
    std::vector<size_t> missing;
    for (size_t index = files.size(); index-- > 0;)
      if (!folder_.touch(files[index])) missing.push_back(index);
    std::ranges::reverse(missing);
    return missing;
  };
  const std::vector<size_t> missing = touch_all();
  if (missing.empty()) return;

  const uint64_t whole = pages * page_bytes + state_bytes;
  uint64_t incoming = 0;
  for (const size_t index : missing) incoming += index < pages ? page_bytes : state_bytes;
  const CacheFolder::Space space = folder_.trim(whole > limit_ ? 0 : incoming);
  used_ = space.used;
  if (whole > space.limit)
    throw Error(Code::kSystem, "It takes {}, and {} has room for {}.", format_bytes(whole),
                folder_.path().string(), format_bytes(space.limit));

  for (const size_t index : missing) {
    if (alive = snapshot.lock(); alive == nullptr) return;
    const Parts parts = parts_of(alive->sequence, index);
    alive = nullptr;
    write_file(files[index], parts);
  }
  touch_all();
  ++writes_;
  failing_ = false;
}

void DiskCache::write_file(const CacheFile& file, std::span<const std::shared_ptr<Buffer>> parts) {
  folder_.write(file, parts);
  used_ += file_bytes({parts.begin(), parts.end()});
  std::string name = file.name();
  const std::lock_guard lock(mutex_);
  index_.names.insert(std::move(name));
  if (file.state_length > 0) index_.state_lengths.insert(file.state_length);
}

void DiskCache::report(CacheStatus& status) const {
  status.disk_bytes = used_;
  status.disk_limit = limit_;
  status.disk_reads = reads_;
  status.disk_writes = writes_;
  status.disk_errors = errors_;
}

}  // namespace quoll
