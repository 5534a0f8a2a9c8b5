# built once
"""Which instruction sets this processor and its operating system can run."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define LX_HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define LX_HAS(feature) 0
    #endif
    /* Every processor with these also has F16C, which older compilers cannot ask about. */
    #define LX_AVX2 (LX_HAS("avx2") && LX_HAS("fma") && LX_HAS("bmi2"))
    #define LX_AVX512 (LX_AVX2 && LX_HAS("avx512f") && LX_HAS("avx512vl") \\
                       && LX_HAS("avx512dq") && LX_HAS("avx512bw"))
    """
    bint LX_AVX2
    bint LX_AVX512


def supported():
    """Their names, slowest first."""
    runs = {"baseline": True, "avx2": LX_AVX2, "avx512": LX_AVX512}
    return [name for name in runs if runs[name]]
