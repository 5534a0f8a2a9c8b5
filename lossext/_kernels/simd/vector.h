/* Sixteen floats, a cache line, as one value. On rows of a few vectors, a compiler's own vector loops
   spend more on their beginnings and ends than on the row. lx_load_last keeps the last n floats,
   and has zeros before them. */
#ifndef LOSSEXT_VECTOR_H
#define LOSSEXT_VECTOR_H
#include "machine.h"

#if defined(__AVX2__)
#include <immintrin.h>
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
static inline float lx_fold_vector(lx_vector x) { return lx_fold_eight(_mm256_add_ps(x.low, x.high)); }

#else
#define LX_REGISTER_VECTORS 1
typedef struct { float at[16]; } lx_vector;
static inline lx_vector lx_vector_of(float x) {
    lx_vector vector;
    for (int j = 0; j < 16; j++) vector.at[j] = x;
    return vector;
}
static inline lx_vector lx_load_last(const float *from, int n) {
    lx_vector vector;
    for (int j = 0; j < 16; j++) vector.at[j] = j < 16 - n ? 0 : from[j];
    return vector;
}
#define lx_load_vector(from) lx_load_last(from, 16)
static inline void lx_store_vector(float *to, lx_vector x) {
    for (int j = 0; j < 16; j++) to[j] = x.at[j];
}
static inline lx_vector lx_fma_vector(lx_vector a, lx_vector b, lx_vector c) {
    for (int j = 0; j < 16; j++) c.at[j] = lx_fmaf(a.at[j], b.at[j], c.at[j]);
    return c;
}
static inline float lx_fold_vector(lx_vector x) {
    for (int half = 8; half; half /= 2)
        for (int j = 0; j < half; j++) x.at[j] += x.at[j + half];
    return x.at[0];
}
#endif

#endif
