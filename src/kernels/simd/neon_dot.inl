// For Arm CPUs with sdot, such as Apple's M1 and the Neoverse N1.
#include "kernels/simd/neon_lanes.inl"

constexpr std::string_view kName = "neon-dot";

template <int kLane>
QUOLL_INLINE int32x4_t dot_4(uint32x4_t sum, uint32x4_t levels, int8x16_t codes) {
  return vdotq_laneq_s32(as_i32(sum), as_i8(levels), codes, kLane);
}

#include "kernels/simd/neon_by_lane.inl"

constexpr unsigned kernel_bits(unsigned level_bits) { return std::max(level_bits, 7U); }

template <size_t kCount>
QUOLL_INLINE I32 times_128_summed(const int8_t* codes) {
  int32x4_t sums = vdupq_n_s32(0);
  QUOLL_UNROLL
  for (size_t i = 0; i < kCount; i += 16) sums = vdotq_s32(sums, vld1q_s8(codes + i), vdupq_n_s8(-128));
  sums = vpaddq_s32(sums, sums);
  sums = vnegq_s32(vpaddq_s32(sums, sums));
  return join(sums, sums, sums, sums);
}

#include "kernels/simd/neon_signed.inl"
