#include <immintrin.h>

#include "kernels/target.h"

QUOLL_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni")
namespace quoll::avx512_vnni {
#include "kernels/simd/avx512_vnni.inl"
// The kernels come second, as they are written in terms of those instructions.
#include "kernels/body/table.inl"
}  // namespace quoll::avx512_vnni
QUOLL_END_TARGET
