#include "kernels/target.h"

namespace quoll::portable {
#include "kernels/simd/portable.inl"
// The kernels come second, as they are written in terms of those instructions.
#include "kernels/body/table.inl"
}  // namespace quoll::portable
