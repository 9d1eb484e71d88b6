// What the AVX2 and AVX-512 targets share.

// Treats subnormal floats as zero while it lives. Decayed state reaches them, and Intel CPUs then
// take over a hundred cycles for each operation.
class FlushSubnormals {
 public:
  FlushSubnormals() { _mm_setcsr(saved_ | 0x8040); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
};

QUOLL_INLINE __m128i load_128(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }
QUOLL_INLINE __m256i load_256(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

QUOLL_INLINE float sum_of_8(__m256 v) {
  const __m128 four = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
  const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

QUOLL_INLINE float max_of_8(__m256 v) {
  const __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
  const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

QUOLL_INLINE void store_16_bytes(int8_t* to, __m256i low, __m256i high) {
  const __m256i words = _mm256_permute4x64_epi64(_mm256_packs_epi32(low, high), 0xD8);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}

QUOLL_INLINE void store_16_shorts(int16_t* to, __m256i low, __m256i high) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm256_permute4x64_epi64(_mm256_packs_epi32(low, high), 0xD8));
}

// The entries for eight indices that lie four bytes apart. vpgatherdd is slower on AMD's CPUs, and on Intel's
// with the microcode against Downfall.
template <class Index>
QUOLL_INLINE __m256i gather_8(const uint32_t* entries, const uint8_t* indices) {
  asm("" : "+r"(indices));  // or indices that were just stored are extracted from their vector, one by one
  __m256i all[8];
  QUOLL_UNROLL
  for (size_t i = 0; i < 8; ++i)
    all[i] = _mm256_set1_epi32(static_cast<int>(entries[load_bytes<Index>(indices + 4 * i)]));
  const __m256i low = _mm256_blend_epi32(_mm256_blend_epi32(all[0], all[1], 0x02),
                                         _mm256_blend_epi32(all[2], all[3], 0x08), 0x0C);
  const __m256i high = _mm256_blend_epi32(_mm256_blend_epi32(all[4], all[5], 0x20),
                                          _mm256_blend_epi32(all[6], all[7], 0x80), 0xC0);
  return _mm256_blend_epi32(low, high, 0xF0);
}

// Turns 16 rows of 32 bytes, `stride` apart, into [8 steps][16 rows][4 bytes].
QUOLL_INLINE void interleave_group(const uint8_t* rows, size_t stride, uint8_t* steps) {
  QUOLL_UNROLL
  for (size_t block = 0; block < 4; ++block) {
    const size_t first_row = 8 * (block / 2);
    const size_t first_step = 4 * (block % 2);
    const uint8_t* from = rows + first_row * stride + 4 * first_step;
    __m256i in[4];
    QUOLL_UNROLL
    for (size_t i = 0; i < 4; ++i)
      in[i] = _mm256_inserti128_si256(_mm256_castsi128_si256(load_128(from + i * stride)),
                                      load_128(from + (i + 4) * stride), 1);
    const __m256i a = _mm256_unpacklo_epi32(in[0], in[1]);
    const __m256i b = _mm256_unpacklo_epi32(in[2], in[3]);
    const __m256i c = _mm256_unpackhi_epi32(in[0], in[1]);
    const __m256i d = _mm256_unpackhi_epi32(in[2], in[3]);
    auto* to = reinterpret_cast<__m256i*>(steps + 64 * first_step + 4 * first_row);
    _mm256_storeu_si256(to, _mm256_unpacklo_epi64(a, b));
    _mm256_storeu_si256(to + 2, _mm256_unpackhi_epi64(a, b));
    _mm256_storeu_si256(to + 4, _mm256_unpacklo_epi64(c, d));
    _mm256_storeu_si256(to + 6, _mm256_unpackhi_epi64(c, d));
  }
}
