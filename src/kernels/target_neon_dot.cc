#include "kernels/target.h"

// The linter reads every file, whatever the CPU.
#ifdef __aarch64__
#include <arm_neon.h>

#ifdef __clang__
QUOLL_BEGIN_TARGET("dotprod")
#else
QUOLL_BEGIN_TARGET("arch=armv8.2-a+dotprod")
#endif
namespace quoll::neon_dot {
#include "kernels/simd/neon_dot.inl"
// The kernels come second, as they are written in terms of those instructions.
#include "kernels/body/table.inl"
}  // namespace quoll::neon_dot
QUOLL_END_TARGET
#endif
