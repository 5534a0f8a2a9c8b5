/* A loop vectorises only when all that it calls is inlined, so `cdef inline` is an order. */
#if defined(__GNUC__)
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif
