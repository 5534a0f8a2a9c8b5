/* The few processor operations that Cython has no spelling for. */
#ifndef LOSSEXT_MACHINE_H
#define LOSSEXT_MACHINE_H
#include <math.h>

/* Without the instruction, fma() is a slow library call. */
#if defined(__FMA__) || defined(__aarch64__)
#define lx_fmaf(a, b, c) fmaf(a, b, c)
#define lx_fma(a, b, c) fma(a, b, c)
#else
#define lx_fmaf(a, b, c) ((a) * (b) + (c))
#define lx_fma(a, b, c) ((a) * (b) + (c))
#endif

#define lx_prefetch(address) __builtin_prefetch(address, 0, 3)
#define lx_prefetch_write(address) __builtin_prefetch(address, 1, 3)
#define lx_prefetch_far(address) __builtin_prefetch(address, 0, 2)

#endif
