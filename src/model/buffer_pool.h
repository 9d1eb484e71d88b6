#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "backend/backend.h"
#include "base/error.h"

namespace quoll {

// The pool is at its limit, with everything reclaimed. Another thread may still be about to release buffers.
class BuffersInUse : public Error {
 public:
  using Error::Error;
};

// The source of every sequence's memory. It keeps to a limit, and hands out released buffers again,
// since fresh memory costs several times more to fault in than to fill.
//
// One thread takes buffers. Any thread may release them, even after the pool is gone.
class BufferPool {
 public:
  enum class Contents { kZero, kAny };

  // Releases some buffers, or returns false if it holds none.
  using Reclaim = std::function<bool()>;

  explicit BufferPool(BufferAllocator& backend);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  // What a buffer counts for: whole pages of the system's, which are 16 kB at most.
  static uint64_t footprint(size_t bytes);

  // Buffers in use and spare ones together stay within `bytes`. There is no limit before this call.
  void set_limit(uint64_t bytes, Reclaim reclaim);

  // So many bytes of this kind of buffer count against the limit, whether they are in use or not.
  void reserve(BufferKind kind, uint64_t bytes);

  // Throws BuffersInUse rather than wait.
  std::shared_ptr<Buffer> take(BufferKind kind, size_t bytes, Contents contents);

  // Has a spare state of this size ready, if the limit leaves room for one.
  void prepare_spare(size_t bytes);

  // Returns the spare buffers to the system.
  void drop_spares();

  uint64_t limit() const { return limit_; }
  uint64_t used() const;
  uint64_t held() const;  // used or spare

 private:
  struct FreeList;

  void make_room(BufferKind kind, uint64_t bytes);

  BufferAllocator& backend_;
  uint64_t limit_ = UINT64_MAX;
  Reclaim reclaim_;
  std::shared_ptr<FreeList> free_list_;
};

}  // namespace quoll
