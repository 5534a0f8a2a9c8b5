cimport numpy as cnp
from libc.stdint cimport INT64_MIN, int64_t

from ..simd.vmath cimport real

cdef enum:
    MAX_AXES = 64
    CACHE_LINE = 64

cdef enum Kind:
    FLOAT32, FLOAT64, FLOAT16, BFLOAT16, LONG_DOUBLE, BOOL
    INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64

# An order in which to visit the elements of a shape; positions count along it.
cdef struct Frame:
    int ndim
    Py_ssize_t size
    Py_ssize_t shape[MAX_AXES]
    int order[MAX_AXES]  # the axes, slowest first

# An array of any type and layout, broadcast to a frame and addressed by position.
cdef struct Operand:
    char* data  # NULL for an absent array
    Kind kind
    int itemsize
    bint swapped
    bint native  # aligned, in native byte order
    bint dense  # native, and neighbouring positions are neighbours in memory
    int ndim  # after merging the axes that can be walked as one
    Py_ssize_t shape[MAX_AXES]
    Py_ssize_t strides[MAX_AXES]

cdef void frame_like(Frame* frame, cnp.ndarray array) noexcept
cdef void c_frame(Frame* frame, cnp.ndarray array) noexcept
cdef void drop_axis(Frame* frame, int axis) noexcept
cdef void move_axis(Frame* frame, int axis, int rank) noexcept
cdef tuple index_at(const Frame* frame, Py_ssize_t position)
cdef void bind(Operand* operand, object array, const Frame* frame) noexcept
cdef void bind_without(Operand* operand, cnp.ndarray array, const Frame* frame, int axis) noexcept
cdef cnp.ndarray allocate(Py_ssize_t size, void** aligned)
cdef bint computes_in_float64(cnp.ndarray array) noexcept

cdef void load(const Operand* operand, Py_ssize_t start, Py_ssize_t n, real* to) noexcept nogil
cdef void store(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                const real* values) noexcept nogil
cdef const int64_t* read_whole(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                               int64_t* buffer) noexcept nogil
cdef void copy_raw(const Operand* operand, Py_ssize_t start, Py_ssize_t n, char* packed,
                   bint storing) noexcept nogil
cdef void locate(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                 Py_ssize_t* offsets) noexcept nogil
cdef void load_at(const Operand* operand, const Py_ssize_t* offsets, Py_ssize_t n,
                  real* to) noexcept nogil
cdef void store_at(const Operand* operand, const Py_ssize_t* offsets, Py_ssize_t n,
                   const real* values) noexcept nogil


cdef inline void* data_of(object array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray>array)


cdef inline int64_t not_whole() noexcept nogil:
    """What read_whole gives for a fraction, NaN or a number beyond int64."""
    return INT64_MIN


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return a // b + (a % b != 0)


cdef inline Py_ssize_t elements_within(const Frame* frame, int axis) noexcept nogil:
    """How many positions lie between one step along an axis and the next."""
    cdef Py_ssize_t count = 1
    cdef int k = frame.ndim - 1
    while frame.order[k] != axis:
        count *= frame.shape[frame.order[k]]
        k -= 1
    return count


cdef inline Py_ssize_t whole_lines(Py_ssize_t size) noexcept nogil:
    """A number of bytes, rounded up to whole cache lines."""
    return (size + CACHE_LINE - 1) & -<Py_ssize_t>CACHE_LINE


cdef inline char* carve(char** memory, Py_ssize_t size) noexcept nogil:
    """Take a piece off the front of scratch memory, and leave the rest on a cache line."""
    memory[0] += whole_lines(size)
    return memory[0] - whole_lines(size)


cdef inline void bind_memory(Operand* operand, const void* data, Kind kind, int itemsize,
                             Py_ssize_t n) noexcept nogil:
    """A packed run that is no array's."""
    operand.data, operand.kind, operand.itemsize = <char*>data, kind, itemsize
    operand.swapped, operand.native, operand.dense = False, True, True
    operand.ndim, operand.shape[0], operand.strides[0] = 1, n, itemsize


cdef inline bint holds(const Operand* operand, const real* like) noexcept nogil:
    """Whether the elements can be used as `real` where they lie."""
    return operand.native and operand.kind == (FLOAT32 if sizeof(real) == 4 else FLOAT64)


cdef inline real* window(const Operand* operand, Py_ssize_t start, real* buffer) noexcept nogil:
    """The array's own memory from `start` on if that is a run of `real`, or else the buffer."""
    return <real*>operand.data + start if operand.dense and holds(operand, buffer) else buffer


cdef inline real* read(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                       real* buffer) noexcept nogil:
    """The elements at positions start to start + n, copied only if they must be."""
    cdef real* found = window(operand, start, buffer)
    if found == buffer:
        load(operand, start, n, buffer)
    return found


cdef inline void write(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                       real* values) noexcept nogil:
    """Store the values, unless they were computed in the array's own window."""
    if values != window(operand, start, <real*>NULL):
        store(operand, start, n, values)
