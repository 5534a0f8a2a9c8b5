"""Blockwise access to arrays of any type and layout, so that kernels never need a full copy."""

cimport numpy as cnp
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t, uint8_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from ..simd.vmath cimport real
from .convert cimport computed, decode, encode, long_double

cnp.import_array()

cdef enum:
    STAGE = 512  # elements converted at a time
    SHORT_RUN = 8

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef void c_frame(Frame* frame, cnp.ndarray array) noexcept:
    cdef int axis
    frame.ndim = array.ndim
    frame.size = 1
    for axis in range(frame.ndim):
        frame.shape[axis] = array.shape[axis]
        frame.size *= array.shape[axis]
        frame.order[axis] = axis


cdef void frame_like(Frame* frame, cnp.ndarray array) noexcept:
    """Visit the array in the order of its memory."""
    cdef int axis, rank
    c_frame(frame, array)
    for axis in range(frame.ndim):
        rank = axis
        while rank and llabs(array.strides[frame.order[rank - 1]]) < llabs(array.strides[axis]):
            rank -= 1
        move_axis(frame, axis, rank)


cdef void move_axis(Frame* frame, int axis, int rank) noexcept:
    """Give an axis another rank in the order of the visit."""
    cdef int step, now = 0
    while frame.order[now] != axis:
        now += 1
    step = 1 if rank > now else -1
    while now != rank:
        frame.order[now] = frame.order[now + step]
        now += step
    frame.order[rank] = axis


cdef void drop_axis(Frame* frame, int axis) noexcept:
    cdef int k
    move_axis(frame, axis, frame.ndim - 1)
    frame.ndim -= 1
    frame.size = 1
    for k in range(frame.ndim):
        frame.shape[k] = frame.shape[k + (k >= axis)]
        frame.order[k] -= frame.order[k] > axis
        frame.size *= frame.shape[k]


cdef tuple index_at(const Frame* frame, Py_ssize_t position):
    cdef int k, axis
    index = [0] * frame.ndim
    for k in reversed(range(frame.ndim)):
        axis = frame.order[k]
        index[axis] = position % frame.shape[axis]
        position //= frame.shape[axis]
    return tuple(index)


cdef Kind kind_of(cnp.ndarray array, int itemsize) noexcept:
    cdef int number = cnp.PyArray_TYPE(array)
    cdef int width = (itemsize > 1) + (itemsize > 2) + (itemsize > 4)
    if number == cnp.NPY_BOOL:
        return BOOL
    if cnp.PyTypeNum_ISINTEGER(number):
        return <Kind>(<int>(INT8 if cnp.PyTypeNum_ISSIGNED(number) else UINT8) + width)
    if itemsize == 2:
        return FLOAT16 if number == cnp.NPY_FLOAT16 else BFLOAT16
    return FLOAT32 if itemsize == 4 else FLOAT64 if itemsize == 8 else LONG_DOUBLE


cdef bint computes_in_float64(cnp.ndarray array) noexcept:
    cdef int itemsize = cnp.PyArray_ITEMSIZE(array)
    return kind_of(array, itemsize) not in (FLOAT32, FLOAT16, BFLOAT16)


cdef void bind(Operand* operand, object array, const Frame* frame) noexcept:
    """`array` is None, or an array that broadcasts to the frame."""
    if array is None:
        operand.data = NULL
        operand.native = operand.dense = False
    else:
        bind_without(operand, <cnp.ndarray>array, frame, MAX_AXES)


cdef void bind_without(Operand* operand, cnp.ndarray array, const Frame* frame,
                       int axis) noexcept:
    """Bind the array's first slice along `axis`; MAX_AXES stands for no axis."""
    cdef int k, own, last = 0, missing = frame.ndim - array.ndim + (axis != MAX_AXES)
    cdef Py_ssize_t length, stride
    operand.data = cnp.PyArray_BYTES(array)
    operand.itemsize = cnp.PyArray_ITEMSIZE(array)
    operand.kind = kind_of(array, operand.itemsize)
    operand.swapped = not cnp.PyArray_ISNOTSWAPPED(array)
    operand.native = cnp.PyArray_ISALIGNED(array) and not operand.swapped
    operand.shape[0] = 1
    operand.strides[0] = operand.itemsize
    for k in range(frame.ndim):
        length = frame.shape[frame.order[k]]
        if length == 1:
            continue
        own = frame.order[k] - missing
        own += own >= axis
        stride = array.strides[own] if own >= 0 and array.shape[own] != 1 else 0
        if operand.shape[last] == 1 or operand.strides[last] == stride * length:
            operand.shape[last] *= length
        else:
            last += 1
            operand.shape[last] = length
        operand.strides[last] = stride
    operand.ndim = last + 1
    operand.dense = operand.native and last == 0 and operand.strides[0] == operand.itemsize


cdef cnp.ndarray allocate(Py_ssize_t size, void** aligned):
    """Scratch bytes that start on a cache line and last as long as the returned array."""
    cdef cnp.npy_intp padded = size + CACHE_LINE
    cdef cnp.ndarray owner = cnp.PyArray_EMPTY(1, &padded, cnp.NPY_UINT8, 0)
    aligned[0] = <void*>((<size_t>owner.data + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE)
    return owner


# ---- walking an operand, one run along its fastest axis at a time

cdef struct Cursor:
    Py_ssize_t offset  # in bytes
    Py_ssize_t index[MAX_AXES]


cdef inline void seek(Cursor* cursor, const Operand* operand, Py_ssize_t position) noexcept nogil:
    cdef int k
    cursor.offset = 0
    for k in range(operand.ndim - 1, 0, -1):
        cursor.index[k] = position % operand.shape[k]
        position //= operand.shape[k]
        cursor.offset += cursor.index[k] * operand.strides[k]
    cursor.index[0] = position
    cursor.offset += position * operand.strides[0]


cdef inline Py_ssize_t next_run(Cursor* cursor, const Operand* operand,
                                Py_ssize_t most) noexcept nogil:
    """Step over the rest of the current run, and return its length, up to `most`."""
    cdef int k = operand.ndim - 1
    cdef Py_ssize_t length = min(most, operand.shape[k] - cursor.index[k])
    while k > 0:
        cursor.offset += operand.strides[k - 1] - cursor.index[k] * operand.strides[k]
        cursor.index[k] = 0
        k -= 1
        cursor.index[k] += 1
        if cursor.index[k] < operand.shape[k]:
            break
    return length


cdef void locate(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                 Py_ssize_t* offsets) noexcept nogil:
    """The byte offsets of n positions."""
    cdef Cursor cursor
    cdef Py_ssize_t i, first, length, stride = operand.strides[operand.ndim - 1]
    seek(&cursor, operand, start)
    while n:
        first = cursor.offset
        length = next_run(&cursor, operand, n)
        for i in range(length):
            offsets[i] = first + i * stride
        offsets += length
        n -= length


cdef inline void load_short_runs(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                                 word* packed) noexcept nogil:
    """For two axes. Going across the runs makes long loops where a cursor would make tiny ones."""
    cdef Py_ssize_t i, k, length = operand.shape[1], stride = operand.strides[0]
    cdef const char* element
    for k in range(min(length, n)):
        element = (operand.data + (start + k) // length * stride
                   + (start + k) % length * operand.strides[1])
        for i in range(ceil_div(n - k, length)):
            memcpy(packed + k + i * length, element + i * stride, sizeof(word))


cdef inline void copy_runs(const Operand* operand, Py_ssize_t start, Py_ssize_t n, word* packed,
                           bint storing) noexcept nogil:
    cdef Cursor cursor
    cdef char* run
    cdef word repeated
    cdef Py_ssize_t i, length, stride = operand.strides[operand.ndim - 1]
    if operand.ndim == 2 and operand.shape[1] <= SHORT_RUN and not storing:
        load_short_runs(operand, start, n, packed)
        return
    seek(&cursor, operand, start)
    while n:
        run = operand.data + cursor.offset
        length = next_run(&cursor, operand, n)
        if stride == sizeof(word) and length > 8:
            if storing:
                memcpy(run, packed, length * sizeof(word))
            else:
                memcpy(packed, run, length * sizeof(word))
        elif storing:
            for i in range(length):
                memcpy(run + i * stride, packed + i, sizeof(word))
        elif stride == 0:
            memcpy(&repeated, run, sizeof(word))
            for i in range(length):
                packed[i] = repeated
        elif stride == 2 * sizeof(word):  # a constant stride lets the loop vectorise
            for i in range(length):
                memcpy(packed + i, run + 2 * i * sizeof(word), sizeof(word))
        else:
            for i in range(length):
                memcpy(packed + i, run + i * stride, sizeof(word))
        packed += length
        n -= length


cdef inline void copy_each(char* data, const Py_ssize_t* offsets, Py_ssize_t n, char* packed,
                           size_t size, bint storing) noexcept nogil:
    cdef Py_ssize_t i
    if storing:
        for i in range(n):
            memcpy(data + offsets[i], packed + i * size, size)
    else:
        for i in range(n):
            memcpy(packed + i * size, data + offsets[i], size)


cdef void copy_at(const Operand* operand, const Py_ssize_t* offsets, Py_ssize_t n, char* packed,
                  bint storing) noexcept nogil:
    # A constant size makes each memcpy one move.
    if operand.itemsize == 4:
        copy_each(operand.data, offsets, n, packed, 4, storing)
    elif operand.itemsize == 8:
        copy_each(operand.data, offsets, n, packed, 8, storing)
    elif operand.itemsize == 2:
        copy_each(operand.data, offsets, n, packed, 2, storing)
    else:
        copy_each(operand.data, offsets, n, packed, operand.itemsize, storing)


cdef void copy_raw(const Operand* operand, Py_ssize_t start, Py_ssize_t n, char* packed,
                   bint storing) noexcept nogil:
    """Copy elements unconverted, to or from a packed run."""
    cdef Py_ssize_t i, offset
    if operand.itemsize == 4:
        copy_runs(operand, start, n, <uint32_t*>packed, storing)
    elif operand.itemsize == 8:
        copy_runs(operand, start, n, <uint64_t*>packed, storing)
    elif operand.itemsize == 2:
        copy_runs(operand, start, n, <uint16_t*>packed, storing)
    elif operand.itemsize == 1:
        copy_runs(operand, start, n, <uint8_t*>packed, storing)
    else:
        for i in range(n):
            locate(operand, start + i, 1, &offset)
            copy_at(operand, &offset, 1, packed + i * operand.itemsize, storing)


cdef void swap_bytes(const Operand* operand, char* packed, Py_ssize_t n) noexcept nogil:
    cdef int k, last = operand.itemsize - 1
    for _ in range(n):
        for k in range(operand.itemsize // 2):
            packed[k], packed[last - k] = packed[last - k], packed[k]
        packed += operand.itemsize


# ---- converting: by position, or at byte offsets if those are given

cdef void convert_in(const Operand* operand, Py_ssize_t start, const Py_ssize_t* offsets,
                     Py_ssize_t n, computed* to) noexcept nogil:
    cdef long_double stage[STAGE]
    cdef Py_ssize_t count, done = 0
    cdef char* packed
    cdef Kind own = FLOAT32 if sizeof(computed) == 4 else FLOAT64
    if computed is int64_t:
        own = INT64
    if operand.dense and not offsets:
        decode(operand.kind, operand.data + start * operand.itemsize, n, to)
        return
    while done < n:
        count = min(n - done, <Py_ssize_t>STAGE)
        packed = <char*>(to + done) if operand.kind == own else <char*>stage
        if offsets:
            copy_at(operand, offsets + done, count, packed, False)
        else:
            copy_raw(operand, start + done, count, packed, False)
        if operand.swapped:
            swap_bytes(operand, packed, count)
        if operand.kind != own:
            decode(operand.kind, packed, count, to + done)
        done += count


cdef void convert_out(const Operand* operand, Py_ssize_t start, const Py_ssize_t* offsets,
                      Py_ssize_t n, const real* values) noexcept nogil:
    cdef long_double stage[STAGE]
    cdef Py_ssize_t count, done = 0
    cdef char* packed
    if operand.dense and not offsets:
        encode(operand.kind, values, n, operand.data + start * operand.itemsize)
        return
    while done < n:
        count = min(n - done, <Py_ssize_t>STAGE)
        packed = <char*>(values + done)
        if not holds(operand, values):
            packed = <char*>stage
            encode(operand.kind, values + done, count, packed)
            if operand.swapped:
                swap_bytes(operand, packed, count)
        if offsets:
            copy_at(operand, offsets + done, count, packed, True)
        else:
            copy_raw(operand, start + done, count, packed, True)
        done += count


cdef void load(const Operand* operand, Py_ssize_t start, Py_ssize_t n, real* to) noexcept nogil:
    convert_in(operand, start, NULL, n, to)


cdef void load_at(const Operand* operand, const Py_ssize_t* offsets, Py_ssize_t n,
                  real* to) noexcept nogil:
    convert_in(operand, 0, offsets, n, to)


cdef void store(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                const real* values) noexcept nogil:
    convert_out(operand, start, NULL, n, values)


cdef void store_at(const Operand* operand, const Py_ssize_t* offsets, Py_ssize_t n,
                   const real* values) noexcept nogil:
    convert_out(operand, 0, offsets, n, values)


cdef const int64_t* read_whole(const Operand* operand, Py_ssize_t start, Py_ssize_t n,
                               int64_t* buffer) noexcept nogil:
    """Labels or indices as int64, copied only if they must be."""
    cdef float single[STAGE]
    cdef Py_ssize_t count, done = 0
    if operand.dense and operand.kind == INT64:
        return <const int64_t*>operand.data + start
    if operand.kind != FLOAT16 and operand.kind != BFLOAT16:
        convert_in(operand, start, NULL, n, buffer)
        return buffer
    while done < n:
        count = min(n - done, <Py_ssize_t>STAGE)
        load(operand, start + done, count, &single[0])
        decode(FLOAT32, <char*>single, count, buffer + done)
        done += count
    return buffer
