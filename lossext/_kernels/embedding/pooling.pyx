"""The forward pass of bags: any number of lookups, into the columns of one output."""

from .. import BadElement
from .lookup import check_rows

cimport numpy as cnp

from ..arrays.operands cimport allocate, computes_in_float64
from .bags cimport Bags, Mode, bags_if_plain
from .by_bag cimport MAXIMA, ByBag, bind_by_bag, run_by_bag
from .rows cimport bind_columns, bind_table
from .segment_sum cimport NOTHING, WEIGHT, Sum, clear_sum, run_sums

cnp.import_array()


cdef void bind_sum(Sum* job, Bags bags) noexcept:
    clear_sum(job)
    bags.bind_ids(&job.segments, &job.members, &job.weights)
    bind_table(&job.table, bags.table)
    job.in_float64, job.padding = computes_in_float64(bags.table), bags.padding
    job.divisor = WEIGHT if bags.mode == Mode.MEAN else NOTHING


def pool(list lookups, cnp.ndarray out not None):
    """Each of `lookups` is a Bags. Raises BadElement, with a lookup's place and a flat position."""
    cdef Py_ssize_t count = len(lookups), sums = 0, maxima = 0, column = 0, width
    cdef Sum* sum_jobs
    cdef Bags bags
    _owner = allocate(count * (sizeof(Sum) + sizeof(ByBag)), <void**>&sum_jobs)
    cdef ByBag* max_jobs = <ByBag*>(sum_jobs + count)
    for bags in lookups:
        column += bags.table.shape[1] if bags.table.ndim == 2 else out.shape[1] + 1
    if column != out.shape[1]:
        raise ValueError("a table has changed its shape; use its optimizer's grow")
    column = 0
    for bags in lookups:
        width = bags.table.shape[1]
        if bags.mode == Mode.MAX:
            bind_by_bag(&max_jobs[maxima], MAXIMA, bags, computes_in_float64(bags.table))
            bind_columns(&max_jobs[maxima].pooled, out, column, width)
            maxima += 1
        else:
            bind_sum(&sum_jobs[sums], bags)
            bind_columns(&sum_jobs[sums].out, out, column, width)
            sums += 1
        column += width
    cdef bint at_maxima = False
    try:
        run_sums(sum_jobs, sums)
        at_maxima = True
        if maxima:
            run_by_bag(max_jobs, maxima)
    except BadElement as bad:
        places = [k for k in range(count) if (lookups[k].mode == Mode.MAX) == at_maxima]
        raise BadElement(places[bad.array], bad.index) from None


def plain_lookups(features, tuple names, list tables, tuple modes):
    """A Bags for each name, or None unless `features` is a dict of plain, right ids for one batch.

    A feature is ids, or a tuple of ids, offsets and perhaps weights.
    """
    if type(features) is not dict or len(<dict>features) != len(names):
        return None
    cdef list lookups = []
    cdef Py_ssize_t k
    cdef Bags bags
    for k in range(len(names)):
        ids, offsets, weights = (<dict>features).get(names[k]), None, None
        if type(ids) is tuple and len(<tuple>ids) == 3:
            ids, offsets, weights = <tuple>ids
        elif type(ids) is tuple and len(<tuple>ids) == 2:
            ids, offsets = <tuple>ids
        bags = bags_if_plain(ids, tables[k], offsets, modes[k], weights)
        if bags is None or k and bags.count != (<Bags>lookups[0]).count:
            return None
        lookups.append(bags)
    return lookups


def is_safe_to_fill(list lookups, cnp.ndarray out not None):
    """Whether `pool` is sure to succeed, and to read nothing that it writes."""
    cdef Bags bags
    try:
        for bags in lookups:
            check_rows(bags.indices, len(bags.table))
    except BadElement:
        return False
    return not reads_memory_of(lookups, out)


def reads_memory_of(list lookups, cnp.ndarray array not None):
    """Whether any array of the lookups may overlap this one, judged by their bounds."""
    cdef Bags bags
    for bags in lookups:
        for each in (bags.table, bags.indices, bags.starts, bags.weights):
            if each is not None and bounds_overlap(each, array):
                return True
    return False


cdef inline bint bounds_overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    return reach(a, -1) < reach(b, 1) and reach(b, -1) < reach(a, 1)


cdef inline Py_ssize_t reach(cnp.ndarray array, int direction) noexcept:
    """The lowest address of an array, or the one after its highest."""
    cdef Py_ssize_t address = <Py_ssize_t>array.data + (direction > 0) * cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(array.ndim):
        if array.strides[axis] * direction > 0:
            address += (array.shape[axis] - 1) * array.strides[axis]
    return address
