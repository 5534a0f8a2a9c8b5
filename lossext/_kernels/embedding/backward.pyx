"""The backward passes that return a gradient. Each groups positions by row, and sums the groups."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from ..arrays.operands cimport computes_in_float64, data_of
from .bags cimport Bags, Mode
from .by_bag cimport SPREAD, WEIGHT_GRADIENT, ByBag, bind_by_bag, run_by_bag
from .grouping cimport Grouping, distinct_rows_of, group_ids, sum_groups
from .rows cimport bind_table
from .segment_sum cimport LENGTH, NOTHING, Spread, Sum, clear_sum, run_sums

cnp.import_array()


cdef Spread spread_at(object arrays, Py_ssize_t width):
    return Spread(<int64_t*>data_of(arrays.source), data_of(arrays.share),
                  <int32_t*>data_of(arrays.rank), <int32_t*>data_of(arrays.winners), width)


def sum_by_row(cnp.ndarray upstream, cnp.ndarray ids, int64_t table_rows, dtype, *,
               int64_t padding, bint by_length, spread):
    """The distinct rows among the ids, and for each the sum of its positions' upstream rows.

    `spread` is a lossext._embeddings.sparse.Spread. Raises BadElement with a flat position.
    """
    cdef Grouping grouping
    cdef Sum job
    _owner = group_ids(&grouping, ids, table_rows, padding)
    clear_sum(&job)
    bind_table(&job.table, upstream)
    sum_groups(&job, &grouping, job.table.width)
    values = np.empty((grouping.distinct, job.table.width), dtype)
    bind_table(&job.out, values)
    job.in_float64, job.divisor = computes_in_float64(upstream), LENGTH if by_length else NOTHING
    job.spread = spread_at(spread, job.table.width)
    run_sums(&job, 1)
    return distinct_rows_of(&grouping), values


def find_spread(Bags bags not None, spread, bint in_float64):
    """Fill a Spread's arrays. A max bag compares rows in the table's precision, and has no
    shares."""
    cdef ByBag job
    if bags.mode == Mode.MAX:
        in_float64 = computes_in_float64(bags.table)
    bind_by_bag(&job, SPREAD, bags, in_float64)
    job.spread = spread_at(spread, job.table.width)
    run_by_bag(&job, 1)


def find_weight_gradient(Bags bags not None, cnp.ndarray upstream, cnp.ndarray out):
    """`out` is contiguous float64."""
    cdef ByBag job
    bind_by_bag(&job, WEIGHT_GRADIENT, bags, computes_in_float64(upstream))
    bind_table(&job.pooled, upstream)
    job.gradient = <double*>out.data
    run_by_bag(&job, 1)
