#include <immintrin.h>

#include "kernels/target.h"

QUOLL_BEGIN_TARGET("avx2,fma,f16c")
namespace quoll::avx2 {
#include "kernels/simd/avx2.inl"
// The kernels come second, as they are written in terms of those instructions.
#include "kernels/body/table.inl"
}  // namespace quoll::avx2
QUOLL_END_TARGET
