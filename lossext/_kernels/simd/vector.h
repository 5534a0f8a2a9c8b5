/* Sixteen floats, a cache line, as one value. On rows of a few vectors, a compiler's own vector loops
   spend more on their beginnings and ends than on the row. Of the 16 floats that it may read,
   lx_load_last keeps the last n, and has zeros before them. lx_fold_vector adds up the floats, in
   the same order on every instruction set. */
#ifndef LOSSEXT_VECTOR_H
#define LOSSEXT_VECTOR_H
#include "quad.h"

#if defined(__AVX2__)
static inline float lx_fold_eight(__m256 x) {
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}
#endif

#if defined(__AVX512F__)
#define LX_REGISTER_VECTORS 4 /* a sixth of the vectors that the registers hold, with some to spare */
typedef __m512 lx_vector;
#define lx_vector_of _mm512_set1_ps
#define lx_load_vector _mm512_loadu_ps
#define lx_store_vector _mm512_storeu_ps
#define lx_fma_vector _mm512_fmadd_ps
#define lx_load_last(from, n) _mm512_maskz_loadu_ps((__mmask16)(0xffff0000u >> (n)), from)
static inline lx_vector lx_load_bfloat16(const char *from) {
    __m512i wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from));
    return _mm512_castsi512_ps(_mm512_slli_epi32(wide, 16));
}
static inline float lx_fold_vector(lx_vector x) {
    return lx_fold_eight(_mm256_add_ps(_mm512_castps512_ps256(x), _mm512_extractf32x8_ps(x, 1)));
}

#elif defined(__AVX2__)
#define LX_REGISTER_VECTORS 1
typedef struct { __m256 low, high; } lx_vector;
static inline __m256i lx_last(int n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
}
static inline lx_vector lx_vector_of(float x) {
    return (lx_vector){_mm256_set1_ps(x), _mm256_set1_ps(x)};
}
static inline lx_vector lx_load_vector(const float *from) {
    return (lx_vector){_mm256_loadu_ps(from), _mm256_loadu_ps(from + 8)};
}
static inline void lx_store_vector(float *to, lx_vector x) {
    _mm256_storeu_ps(to, x.low), _mm256_storeu_ps(to + 8, x.high);
}
static inline lx_vector lx_fma_vector(lx_vector a, lx_vector b, lx_vector c) {
    return (lx_vector){_mm256_fmadd_ps(a.low, b.low, c.low), _mm256_fmadd_ps(a.high, b.high, c.high)};
}
static inline lx_vector lx_load_last(const float *from, int n) {
    return (lx_vector){_mm256_maskload_ps(from, lx_last(n - 8)),
                       _mm256_maskload_ps(from + 8, lx_last(n))};
}
static inline __m256 lx_eight_bfloat16(const char *from) {
    __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from));
    return _mm256_castsi256_ps(_mm256_slli_epi32(wide, 16));
}
static inline lx_vector lx_load_bfloat16(const char *from) {
    return (lx_vector){lx_eight_bfloat16(from), lx_eight_bfloat16(from + 16)};
}
static inline float lx_fold_vector(lx_vector x) { return lx_fold_eight(_mm256_add_ps(x.low, x.high)); }

#else /* NEON, SSE2 and any other */
#define LX_REGISTER_VECTORS 1
typedef struct { lx_quad a, b, c, d; } lx_vector;
static inline lx_vector lx_vector_of(float x) {
    lx_quad quad = lx_quad_of(x);
    return (lx_vector){quad, quad, quad, quad};
}
static inline lx_vector lx_load_vector(const float *from) {
    return (lx_vector){lx_load_quad(from), lx_load_quad(from + 4), lx_load_quad(from + 8),
                       lx_load_quad(from + 12)};
}
static inline void lx_store_vector(float *to, lx_vector x) {
    lx_store_quad(to, x.a), lx_store_quad(to + 4, x.b);
    lx_store_quad(to + 8, x.c), lx_store_quad(to + 12, x.d);
}
static inline lx_vector lx_fma_vector(lx_vector x, lx_vector y, lx_vector z) {
    return (lx_vector){lx_fma_quad(x.a, y.a, z.a), lx_fma_quad(x.b, y.b, z.b),
                       lx_fma_quad(x.c, y.c, z.c), lx_fma_quad(x.d, y.d, z.d)};
}
static inline lx_quad lx_last(const float *from, int n) {
    return (lx_quad)((lx_quad_bits)lx_load_quad(from) & (n > (lx_quad_bits){3, 2, 1, 0}));
}
static inline lx_vector lx_load_last(const float *from, int n) {
    return (lx_vector){lx_last(from, n - 12), lx_last(from + 4, n - 8), lx_last(from + 8, n - 4),
                       lx_last(from + 12, n)};
}
static inline lx_quad lx_four_bfloat16(const char *from) {
#if defined(__aarch64__)
    return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16((const uint16_t *)from), 16));
#else
    typedef uint32_t wide __attribute__((vector_size(16)));
    uint16_t narrow __attribute__((vector_size(8)));
    memcpy(&narrow, from, sizeof narrow);
    return (lx_quad)(__builtin_convertvector(narrow, wide) << 16);
#endif
}
static inline lx_vector lx_load_bfloat16(const char *from) {
    return (lx_vector){lx_four_bfloat16(from), lx_four_bfloat16(from + 8),
                       lx_four_bfloat16(from + 16), lx_four_bfloat16(from + 24)};
}
static inline float lx_fold_vector(lx_vector x) {
    lx_quad four = (x.a + x.c) + (x.b + x.d);
    return (four[0] + four[2]) + (four[1] + four[3]);
}
#endif

#endif
