# Segments are neighbouring runs of entries: segment s is starts[s] to starts[s + 1].

from libc.stdint cimport int64_t

cdef struct Segments:
    const int64_t* starts
    Py_ssize_t count, entries
    # A task owns the segments that start in its `piece` entries.
    Py_ssize_t piece, tasks


cdef inline void cut_segments(Segments* segments, const int64_t* starts, Py_ssize_t count,
                              Py_ssize_t width) noexcept nogil:
    segments.starts, segments.count, segments.entries = starts, count, starts[count]
    segments.piece = max(64, min(1024, 131072 // max(width, 1)))
    segments.tasks = segments.entries // segments.piece + 1


cdef inline Py_ssize_t first_from(const Segments* segments, Py_ssize_t entry) noexcept nogil:
    """The first segment that starts at `entry` or later."""
    cdef Py_ssize_t middle, low = 0, high = segments.count
    while low < high:
        middle = (low + high) // 2
        if segments.starts[middle] < entry:
            low = middle + 1
        else:
            high = middle
    return low
