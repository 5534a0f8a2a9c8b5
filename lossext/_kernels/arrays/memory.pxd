cimport numpy as cnp


cdef cnp.ndarray view(owner, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides,
                      void* data, bint writable)
