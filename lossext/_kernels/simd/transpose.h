/* Transposing a packed matrix in 4 x 4 squares: no compiler finds the shuffles by itself. */
#ifndef LOSSEXT_TRANSPOSE_H
#define LOSSEXT_TRANSPOSE_H
#include <stddef.h>
#include <string.h>
#if defined(__SSE2__)
#include <xmmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

static LX_INLINE void lx_transpose_square(const char *from, ptrdiff_t from_stride, char *to,
                                              ptrdiff_t to_stride, size_t size) {
#if defined(__SSE2__)
    if (size == 4) {
        __m128 v[4];
        for (int i = 0; i < 4; i++) v[i] = _mm_loadu_ps((const float *)(from + i * from_stride));
        _MM_TRANSPOSE4_PS(v[0], v[1], v[2], v[3]);
        for (int i = 0; i < 4; i++) _mm_storeu_ps((float *)(to + i * to_stride), v[i]);
        return;
    }
#elif defined(__aarch64__)
    if (size == 4) {
        float32x4_t v[4];
        for (int i = 0; i < 4; i++) v[i] = vld1q_f32((const float *)(from + i * from_stride));
        float32x4x2_t even = vzipq_f32(v[0], v[2]), odd = vzipq_f32(v[1], v[3]);
        for (int i = 0; i < 2; i++) {
            float32x4x2_t pair = vzipq_f32(even.val[i], odd.val[i]);
            vst1q_f32((float *)(to + 2 * i * to_stride), pair.val[0]);
            vst1q_f32((float *)(to + (2 * i + 1) * to_stride), pair.val[1]);
        }
        return;
    }
#endif
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
            memcpy(to + j * to_stride + i * size, from + i * from_stride + j * size, size);
}

/* With a constant short side, the compiler makes these interleaving loops vector code. */
static LX_INLINE void lx_transpose_each(const char *restrict from, ptrdiff_t rows,
                                            ptrdiff_t columns, char *restrict to, size_t size) {
#define LX_MOVE(i, j)                                                          \
    if (size == 4) ((float *)to)[j * rows + i] = ((const float *)from)[i * columns + j]; \
    else ((double *)to)[j * rows + i] = ((const double *)from)[i * columns + j]
    if (columns < 4) {
        for (ptrdiff_t i = 0; i < rows; i++)
            for (ptrdiff_t j = 0; j < columns; j++) { LX_MOVE(i, j); }
    } else {
        for (ptrdiff_t j = 0; j < columns; j++)
            for (ptrdiff_t i = 0; i < rows; i++) { LX_MOVE(i, j); }
    }
#undef LX_MOVE
}

static LX_INLINE void lx_transpose(const void *source, ptrdiff_t rows, ptrdiff_t columns,
                                       void *target, size_t size) {
    const char *from = source;
    char *to = target;
    if (columns == 2) lx_transpose_each(from, rows, 2, to, size);
    else if (columns == 3) lx_transpose_each(from, rows, 3, to, size);
    else if (rows == 2) lx_transpose_each(from, 2, columns, to, size);
    else if (rows == 3) lx_transpose_each(from, 3, columns, to, size);
    else if (rows < 4 || columns < 4) lx_transpose_each(from, rows, columns, to, size);
    else {
        /* The long side goes outermost, so that the array in memory is walked once, in order.
           The last square of each side overlaps the one before. */
        ptrdiff_t from_stride = columns * size, to_stride = rows * size;
        int tall = rows > columns;
        ptrdiff_t outer = tall ? rows : columns, inner = tall ? columns : rows;
        ptrdiff_t from_outer = tall ? from_stride : (ptrdiff_t)size;
        ptrdiff_t from_inner = tall ? (ptrdiff_t)size : from_stride;
        ptrdiff_t to_outer = tall ? (ptrdiff_t)size : to_stride;
        ptrdiff_t to_inner = tall ? to_stride : (ptrdiff_t)size;
        for (ptrdiff_t a = 0; a < outer; a += 4) {
            ptrdiff_t i = a < outer - 4 ? a : outer - 4;
            for (ptrdiff_t b = 0; b < inner; b += 4) {
                ptrdiff_t j = b < inner - 4 ? b : inner - 4;
                lx_transpose_square(from + i * from_outer + j * from_inner, from_stride,
                                    to + i * to_outer + j * to_inner, to_stride, size);
            }
        }
    }
}

#endif
