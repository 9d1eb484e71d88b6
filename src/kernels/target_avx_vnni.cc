#include <immintrin.h>

#include "kernels/target.h"

QUOLL_BEGIN_TARGET("avx2,fma,f16c,avxvnni")
namespace quoll::avx_vnni {
#include "kernels/simd/avx_vnni.inl"
// The kernels come second, as they are written in terms of those instructions.
#include "kernels/body/table.inl"
}  // namespace quoll::avx_vnni
QUOLL_END_TARGET
