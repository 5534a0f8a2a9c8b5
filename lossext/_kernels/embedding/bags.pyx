# built once
"""The arguments of a lookup, and their checks.

Shapes and offsets are checked when the `Bags` are made. The ids' values are checked as a kernel
reads them, in `read_rows`.
"""

from .. import BadElement

from libc.stdint cimport INT32_MAX, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy

from ..arrays.operands cimport Frame, allocate, bind, c_frame, data_of, read_whole
from ..arrays.outcomes cimport BLOCK
from ..runtime.threads cimport run, team_size
from .row_sums cimport SKIP
from .segments cimport cut_segments, start_of

cnp.import_array()


cdef class Bags:
    """Ids, cut into `count` bags, and the table that they name rows of.

    `starts` is contiguous int64, and may end with the last bag's end. Without it, each bag has an
    equal run of the indices. `weights` has the indices' shape. `padding` is an id to leave out, or
    None. `winners` is (count, width) once max bags have been pooled with `remember`: the rank, in
    its bag, of the id that gave each maximum, or -1 in an empty bag.
    """

    def __init__(self, cnp.ndarray indices not None, cnp.ndarray table not None, *,
                 cnp.ndarray starts, Py_ssize_t count, Mode mode, cnp.ndarray weights=None,
                 padding=None):
        self.indices, self.table, self.starts, self.weights = indices, table, starts, weights
        self.count, self.mode, self.padding = count, mode, padding

    def remember(self, cnp.ndarray winners not None):
        """Take the winners of equal bags."""
        self.winners = winners

    cdef void bind_ids(self, Segments* segments, Operand* ids, Operand* weights) noexcept:
        cdef Frame frame
        c_frame(&frame, self.indices)
        bind(ids, self.indices, &frame)
        bind(weights, self.weights, &frame)
        cut_segments(segments, <int64_t*>data_of(self.starts), self.count, frame.size,
                     self.table.shape[1])

    cdef int bind_lookup(self, Lookup* lookup) except -1:
        if self.table.ndim != 2:
            raise ValueError("a table has changed its shape; use its optimizer's grow")
        self.bind_ids(&lookup.bags, &lookup.ids, &lookup.weights)
        lookup.table_rows, lookup.mode, lookup.failed = self.table.shape[0], self.mode, False
        lookup.padding = no_padding() if self.padding is None else <int64_t>self.padding
        return 0


cdef int bind_flat(Lookup* lookup, cnp.ndarray ids, int64_t table_rows, object padding) except -1:
    """Ids of any shape, as bags of one."""
    cdef Frame frame
    refuse_huge_view("indices", ids)
    c_frame(&frame, ids)
    bind(&lookup.ids, ids, &frame)
    bind(&lookup.weights, None, &frame)
    cut_segments(&lookup.bags, NULL, frame.size, frame.size, 1)
    lookup.table_rows, lookup.mode, lookup.failed = table_rows, SUM, False
    lookup.padding = no_padding() if padding is None else <int64_t>padding
    return 0


# ---- shapes and offsets

cpdef int refuse_huge_view(str name, cnp.ndarray ids) except -1:
    """A broadcast view costs nothing to make, and could take hours to read."""
    cdef double size = 1, memory = 0
    cdef int axis
    for axis in range(ids.ndim):
        size *= max(ids.shape[axis], 1)
        memory += <double>ids.shape[axis] * llabs(ids.strides[axis])
    if size > 4294967296.0 and (size > memory or not cnp.PyArray_SIZE(ids)):
        raise ValueError(f"{name} of shape {(<object>ids).shape} is too big: past the limit of "
                         "2**32 ids for a view that repeats its elements")
    return 0


cdef cnp.ndarray flat_int64(str name, cnp.ndarray ids):
    """A flat copy, with the smallest int64 for each element that is not a whole number."""
    cdef Frame frame
    cdef Operand operand
    refuse_huge_view(name, ids)
    c_frame(&frame, ids)
    bind(&operand, ids, &frame)
    cdef cnp.ndarray copy = cnp.PyArray_EMPTY(1, <cnp.npy_intp*>&frame.size, cnp.NPY_INT64, 0)
    copy_ids(&operand, 0, frame.size, <int64_t*>copy.data)
    return copy


cdef cnp.ndarray check_offsets(cnp.ndarray offsets, Py_ssize_t size, bint include_last):
    if offsets.ndim != 1:
        raise ValueError(f"offsets must be 1-D, not of shape {(<object>offsets).shape}")
    cdef Py_ssize_t i, n = offsets.shape[0]
    if n == 0 and size:
        raise ValueError(f"offsets is empty, which leaves the {size} indices in no bag")
    cdef cnp.ndarray starts = offsets
    if not (cnp.PyArray_TYPE(offsets) == cnp.NPY_INT64 and cnp.PyArray_ISCARRAY_RO(offsets)):
        starts = flat_int64("offsets", offsets)
    if n == 0:
        return starts
    cdef const int64_t* start = <int64_t*>starts.data
    cdef uint64_t signs = 0  # of every start and every length
    for i in range(1, n):
        signs |= <uint64_t>start[i] | (<uint64_t>start[i] - <uint64_t>start[i - 1])
    if signs >> 63 or start[0] != 0 or start[n - 1] > size:
        i = 0
        while i < n - 1 and (start[i - 1] <= start[i] <= size if i else start[0] == 0):
            i += 1
        raise ValueError(f"offsets must be whole numbers that start at 0, never fall and stay "
                         f"within the {size} indices, but offsets[{i}] is {offsets[i]}")
    if include_last and start[n - 1] != size:
        raise ValueError(f"with include_last_offset, offsets must end at the {size} indices, but "
                         f"offsets[{n - 1}] is {offsets[n - 1]}")
    return starts


cpdef tuple cut(cnp.ndarray indices, cnp.ndarray offsets, bint include_last):
    """Where the bags start, or None if they are the rows of 2-D indices; and their number."""
    refuse_huge_view("indices", indices)
    if offsets is None and indices.ndim == 2:
        return None, indices.shape[0]
    if indices.ndim != 1 or (offsets is None and indices.shape[0]):
        raise ValueError("indices must be 1-D with offsets or 2-D without, but they have shape "
                         f"{(<object>indices).shape} {'without' if offsets is None else 'with'} "
                         "offsets")
    if offsets is None:
        return None, 0
    cdef cnp.ndarray starts = check_offsets(offsets, indices.shape[0], include_last)
    return starts, max(starts.shape[0] - include_last, 0)


cpdef Bags make_bags(cnp.ndarray indices, cnp.ndarray table, cnp.ndarray offsets, Mode mode,
                     cnp.ndarray weights, object padding, bint include_last=False,
                     bint one_each=False):
    """`indices` is (bags, n), or (entries,) with `offsets` of (bags,). With `one_each`, it may also
    be (bags,). `weights` is None, or has the shape of `indices`."""
    cdef Bags bags = Bags.__new__(Bags)
    cdef Lookup lookup
    cdef Py_ssize_t bag
    bags.indices, bags.table, bags.weights = indices, table, weights
    bags.mode, bags.padding = mode, padding
    if one_each and offsets is None and indices.ndim == 1:
        refuse_huge_view("indices", indices)
        bags.count = indices.shape[0]
    else:
        bags.starts, bags.count = cut(indices, offsets, include_last)
    if weights is not None and mode == MAX:
        raise ValueError("per_sample_weights need mode 'sum' or 'mean', not 'max'")
    if weights is not None and not cnp.PyArray_SAMESHAPE(indices, weights):
        raise ValueError(f"per_sample_weights must have shape {(<object>indices).shape}, "
                         f"not {(<object>weights).shape}")
    if mode == MAX and cnp.PyArray_SIZE(indices) > INT32_MAX:  # ranks within a bag are int32
        bags.bind_lookup(&lookup)
        for bag in range(1 if bags.starts is None else bags.count):
            if start_of(&lookup.bags, bag + 1) - start_of(&lookup.bags, bag) > INT32_MAX:
                raise ValueError(f"a max bag may hold at most {INT32_MAX} indices")
    return bags


cdef inline bint are_integers(object array) noexcept:
    return cnp.PyArray_CheckExact(array) and cnp.PyArray_ISINTEGER(<cnp.ndarray>array)


cpdef bint are_arrays(object ids, object offsets, object weights) noexcept:
    """Whether `make_bags` can take them as they are."""
    return (are_integers(ids) and (offsets is None or are_integers(offsets)) and (
        weights is None or cnp.PyArray_CheckExact(weights) and cnp.PyArray_ISFLOAT(weights)))


def append_features(list lookups, features, tuple names, list tables, tuple modes, tuple paddings,
                    as_arrays):
    """Append a Bags for each name, so that after an error `len(lookups)` tells the feature.

    `as_arrays(feature)` gives the ids, offsets and weights of one that is not held in arrays.
    """
    cdef Py_ssize_t k
    for k in range(len(names)):
        feature = features[names[k]]
        ids, offsets, weights = feature, None, None
        if type(feature) is tuple and len(<tuple>feature) == 2:
            ids, offsets = <tuple>feature
        elif type(feature) is tuple and len(<tuple>feature) == 3:
            ids, offsets, weights = <tuple>feature
        if not are_arrays(ids, offsets, weights):
            ids, offsets, weights = as_arrays(feature)
        lookups.append(make_bags(ids, tables[k], offsets, modes[k], weights, paddings[k], False,
                                 True))


def first_other_count(list lookups):
    """The index of the first that has another number of bags than `lookups[0]`, or 0."""
    cdef Py_ssize_t k
    for k in range(len(lookups)):
        if (<Bags?>lookups[k]).count != (<Bags>lookups[0]).count:
            return k
    return 0


# ---- the ids' values

cdef void copy_ids(const Operand* ids, Py_ssize_t start, Py_ssize_t n, int64_t* to) noexcept nogil:
    cdef const int64_t* found = read_whole(ids, start, n, to) if n else to
    if found != to:
        memcpy(to, found, n * sizeof(int64_t))


cdef inline bint is_padding(int64_t id, int64_t padding) noexcept nogil:
    return (id == padding) & (padding != no_padding())


cdef bint read_rows(Lookup* lookup, Py_ssize_t start, Py_ssize_t n, int64_t* rows) noexcept nogil:
    """The rows that n entries name, with SKIP for padding. An id that is no row is skipped too,
    and marks the lookup as failed. Returns False if nothing is skipped."""
    cdef uint64_t signs = 0, table_rows = lookup.table_rows
    cdef int64_t padding = lookup.padding
    cdef bint outside, bad = False
    cdef Py_ssize_t i
    copy_ids(&lookup.ids, start, n, rows)
    if padding == no_padding():
        for i in range(n):
            signs |= <uint64_t>rows[i] | (table_rows - 1 - <uint64_t>rows[i])
        if not signs >> 63:
            return False
    for i in range(n):
        outside = <uint64_t>rows[i] >= table_rows
        bad |= outside & (not is_padding(rows[i], padding))
        rows[i] |= -<int64_t>(outside | (rows[i] == padding)) & SKIP
    if bad:
        lookup.failed = True
    return True


cdef struct Check:
    Lookup* lookups
    Py_ssize_t count
    int bands


cdef void check_band(void* context, Py_ssize_t band, int thread) noexcept nogil:
    """The same share of every lookup's ids."""
    cdef const Check* check = <Check*>context
    cdef int64_t rows[BLOCK]
    cdef Py_ssize_t k, start, end
    cdef Lookup* lookup
    for k in range(check.count):
        lookup = &check.lookups[k]
        start = lookup.bags.entries * band // check.bands
        end = lookup.bags.entries * (band + 1) // check.bands
        while start < end and not lookup.failed:
            read_rows(lookup, start, min(end - start, <Py_ssize_t>BLOCK), rows)
            start += BLOCK


cdef int check_lookups(Lookup* lookups, Py_ssize_t count) except -1:
    """A kernel finds a bad id too, but only after it has begun to write."""
    cdef Py_ssize_t k, entries = 0
    for k in range(count):
        entries += lookups[k].bags.entries
    cdef Check check = Check(lookups, count, team_size(entries, entries))
    with nogil:
        run(check_band, &check, check.bands, check.bands)
    return raise_if_failed(lookups, count)


cdef int raise_if_failed(Lookup* lookups, Py_ssize_t count) except -1:
    """Raises BadElement, with the first failed lookup's index and its first bad entry."""
    cdef int64_t ids[BLOCK]
    cdef Py_ssize_t k, i, n, start = 0
    cdef Lookup* lookup
    for k in range(count):
        lookup = &lookups[k]
        if not lookup.failed:
            continue
        while start < lookup.bags.entries:
            n = min(lookup.bags.entries - start, <Py_ssize_t>BLOCK)
            copy_ids(&lookup.ids, start, n, ids)
            for i in range(n):
                if not (0 <= ids[i] < lookup.table_rows or is_padding(ids[i], lookup.padding)):
                    raise BadElement(k, (start + i,))
            start += n
        raise RuntimeError("another thread changed the ids while they were read")
    return 0


def check_ids(list lookups):
    """Raises BadElement, with the index of one of the Bags and a flat position."""
    cdef Lookup* bound
    cdef Py_ssize_t k
    _owner = allocate(len(lookups) * sizeof(Lookup), <void**>&bound)
    for k in range(len(lookups)):
        (<Bags?>lookups[k]).bind_lookup(&bound[k])
    check_lookups(bound, len(lookups))


# ---- overlaps

cdef inline Py_ssize_t reach(cnp.ndarray array, int direction) noexcept:
    """The lowest address of an array, or the one after its highest."""
    cdef Py_ssize_t address = <Py_ssize_t>array.data + (direction > 0) * cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(array.ndim):
        if array.strides[axis] * direction > 0:
            address += (array.shape[axis] - 1) * array.strides[axis]
    return address


cdef bint bounds_overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    return a is not None and reach(a, -1) < reach(b, 1) and reach(b, -1) < reach(a, 1)


def may_read(list lookups, cnp.ndarray array not None):
    """Whether any array of the Bags may overlap this one, judged by their bounds."""
    cdef Bags bags
    for bags in lookups:
        if (bounds_overlap(bags.table, array) or bounds_overlap(bags.indices, array)
                or bounds_overlap(bags.starts, array) or bounds_overlap(bags.weights, array)):
            return True
    return False
