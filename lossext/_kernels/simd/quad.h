/* Four floats as one value: a register of NEON or SSE. */
#ifndef LOSSEXT_QUAD_H
#define LOSSEXT_QUAD_H
#include <stdint.h>
#include <string.h>

typedef float lx_quad __attribute__((vector_size(16)));
typedef int32_t lx_quad_bits __attribute__((vector_size(16)));

static inline lx_quad lx_quad_of(float x) { return (lx_quad){x, x, x, x}; }
static inline lx_quad lx_load_quad(const void *from) {
    lx_quad x;
    memcpy(&x, from, sizeof x);
    return x;
}
static inline void lx_store_quad(void *to, lx_quad x) { memcpy(to, &x, sizeof x); }

#if defined(__aarch64__)
#include <arm_neon.h>
#define lx_fma_quad(a, b, c) vfmaq_f32(c, a, b)
#elif defined(__FMA__)
#include <immintrin.h>
#define lx_fma_quad _mm_fmadd_ps
#else
#define lx_fma_quad(a, b, c) ((a) * (b) + (c))
#endif

#endif
