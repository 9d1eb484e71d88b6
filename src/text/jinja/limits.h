#pragma once

#include <cstddef>
#include <utility>

#include "base/error.h"

namespace quoll::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;  // of any string, and of the output
inline constexpr size_t kMaxItems = size_t{1} << 20;       // of any list
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
inline constexpr size_t kMaxSteps = 30'000;  // so that a slow input means work that the budget misses
#else
inline constexpr size_t kMaxSteps = 30'000'000;
#endif

// These three keep the recursion inside the 512 kB stack that macOS gives a thread.
inline constexpr size_t kMaxSyntaxDepth = 64;       // brackets and blocks
inline constexpr size_t kMaxEvaluationDepth = 256;  // those, operators in a chain, and macro calls
inline constexpr size_t kMaxValueDepth = 256;       // lists and mappings

// Template::render and the parser add the file and the line.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(Code::kInvalidInput, format, std::forward<Args>(args)...);
}

// Bounds the time and memory of one rendering. While it lives, whatever on this thread copies,
// compares or evaluates pays into it.
class Budget {
 public:
  Budget() { current_ = this; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget() { current_ = nullptr; }

  static void spend(size_t steps) {
    if (current_ != nullptr && (current_->spent_ += steps) > kMaxSteps) {
      fail("rendering takes more than {} steps", kMaxSteps);
    }
  }
  static void spend_bytes(size_t bytes) { spend(bytes / 32); }

 private:
  static inline thread_local Budget* current_ = nullptr;
  size_t spent_ = 0;
};

// Counts one level of recursion while it lives.
class Nesting {
 public:
  Nesting(size_t& depth, size_t limit) : depth_(depth) {
    if (depth_ >= limit) fail("the template nests more than {} levels deep", limit);
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  size_t& depth_;
};

}  // namespace quoll::jinja
