#include "kernels/target.h"

// The linter reads every file, whatever the CPU.
#ifdef __aarch64__
#include <arm_neon.h>

namespace quoll::neon {
#include "kernels/simd/neon.inl"
// The kernels come second, as they are written in terms of those instructions.
#include "kernels/body/table.inl"
}  // namespace quoll::neon
#endif
