#include <immintrin.h>
#include <simde/x86/avx512.h>

#define QUOLL_COMPACT_KERNELS
#include "kernels/target.h"

namespace quoll::emulated_avx_vnni {

// These hide the compiler's own. SIMDe knows the two instructions by their names in AVX-512.
// NOLINTBEGIN
#undef _mm256_dpbusd_avx_epi32
#undef _mm256_dpwssd_avx_epi32
__m256i _mm256_dpbusd_avx_epi32(__m256i sum, __m256i a, __m256i b) {
  return simde_mm256_dpbusd_epi32(sum, a, b);
}
__m256i _mm256_dpwssd_avx_epi32(__m256i sum, __m256i a, __m256i b) {
  return simde_mm256_dpwssd_epi32(sum, a, b);
}
// NOLINTEND

#include "kernels/simd/avx_vnni.inl"
// The kernels come second, as they are written in terms of those instructions.
#include "kernels/body/table.inl"

}  // namespace quoll::emulated_avx_vnni
