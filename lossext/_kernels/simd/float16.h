/* Convert the leading whole vectors between float16 and float32, and return how many elements. */
#ifndef LOSSEXT_FLOAT16_H
#define LOSSEXT_FLOAT16_H
#include <stddef.h>

#if defined(__F16C__)
#include <immintrin.h>
static inline ptrdiff_t lx_widen_halves(const void *from, ptrdiff_t n, void *to) {
    ptrdiff_t i = 0;
#if defined(__AVX512F__)
    for (; i + 2 <= n / 8; i += 2)
        _mm512_storeu_ps((float *)to + 8 * i,
                         _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from + i / 2)));
#endif
    for (; i < n / 8; i++)
        _mm256_storeu_ps((float *)to + 8 * i,
                         _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from + i)));
    return n / 8 * 8;
}
static inline ptrdiff_t lx_narrow_singles(const void *from, ptrdiff_t n, void *to) {
    ptrdiff_t i = 0;
#if defined(__AVX512F__)
    for (; i + 2 <= n / 8; i += 2)
        _mm256_storeu_si256((__m256i *)to + i / 2,
                            _mm512_cvtps_ph(_mm512_loadu_ps((const float *)from + 8 * i),
                                            _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; i < n / 8; i++)
        _mm_storeu_si128((__m128i *)to + i,
                         _mm256_cvtps_ph(_mm256_loadu_ps((const float *)from + 8 * i),
                                         _MM_FROUND_TO_NEAREST_INT));
    return n / 8 * 8;
}
#elif defined(__aarch64__)
#include <arm_neon.h>
static inline ptrdiff_t lx_widen_halves(const void *from, ptrdiff_t n, void *to) {
    for (ptrdiff_t i = 0; i < n / 8; i++) {
        float16x8_t halves = vreinterpretq_f16_u16(vld1q_u16((const uint16_t *)from + 8 * i));
        vst1q_f32((float *)to + 8 * i, vcvt_f32_f16(vget_low_f16(halves)));
        vst1q_f32((float *)to + 8 * i + 4, vcvt_high_f32_f16(halves));
    }
    return n / 8 * 8;
}
static inline ptrdiff_t lx_narrow_singles(const void *from, ptrdiff_t n, void *to) {
    for (ptrdiff_t i = 0; i < n / 8; i++) {
        float16x4_t low = vcvt_f16_f32(vld1q_f32((const float *)from + 8 * i));
        float16x8_t halves = vcvt_high_f16_f32(low, vld1q_f32((const float *)from + 8 * i + 4));
        vst1q_u16((uint16_t *)to + 8 * i, vreinterpretq_u16_f16(halves));
    }
    return n / 8 * 8;
}
#else
#define lx_widen_halves(from, n, to) 0
#define lx_narrow_singles(from, n, to) 0
#endif

#endif
