# Segments are neighbouring runs of entries: the ids of each bag, or the uses of each row.

from libc.stdint cimport int64_t

cdef enum:
    FEWEST_PER_TASK = 16
    MOST_PER_TASK = 1024

cdef struct Segments:
    const int64_t* starts  # NULL if every segment has `length` entries
    Py_ssize_t count, entries, length
    # A task owns the segments that start in its `per_task` entries.
    Py_ssize_t per_task, tasks


cdef inline void cut_segments(Segments* segments, const int64_t* starts, Py_ssize_t count,
                              Py_ssize_t entries, Py_ssize_t width) noexcept nogil:
    """`width` is that of the rows that the entries stand for."""
    segments.starts, segments.count, segments.entries = starts, count, entries
    segments.length = entries // max(count, 1)
    cdef Py_ssize_t fit = min(<Py_ssize_t>MOST_PER_TASK, 131072 // max(width, 1))
    segments.per_task = max(<Py_ssize_t>FEWEST_PER_TASK, fit)
    segments.tasks = entries // segments.per_task + 1


cdef inline Py_ssize_t start_of(const Segments* segments, Py_ssize_t s) noexcept nogil:
    """For the segment after the last, the number of entries."""
    if s == segments.count:
        return segments.entries
    return segments.starts[s] if segments.starts else s * segments.length


cdef inline Py_ssize_t first_from(const Segments* segments, Py_ssize_t entry) noexcept nogil:
    """The first segment that starts at `entry` or later."""
    cdef Py_ssize_t middle, low = 0, high = segments.count
    while low < high:
        middle = (low + high) // 2
        if start_of(segments, middle) < entry:
            low = middle + 1
        else:
            high = middle
    return low
