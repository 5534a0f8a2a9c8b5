"""The weighted quantile of each leaf's residuals.

A counting sort brings each leaf's residuals together, in the order of their rows on any number of
threads. A quickselect then finds each leaf's quantile.

Lay a leaf's rows end to end in the order of their residuals, each as long as its weight. The
quantile q is the mean residual over a stretch of length u that starts at

    q (W + s u) - (s + 1) u / 2,

where W is the total weight, and u is 1 or else the least weight. Whole weights therefore act as
repeated rows. With s = -1 this is NumPy's method "linear", and with s = 1 its "weibull".
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int32_t, int64_t

from ..arrays.operands cimport CACHE_LINE, ceil_div, data_of
from ..runtime.threads cimport Work, run, run_one_by_one, team_size
from ..simd.random cimport random_bits
from ..simd.sums cimport LANES, block_sum, fold_lanes
from ..simd.vmath cimport at_least, at_most, select

cnp.import_array()

cdef struct Job:
    Py_ssize_t rows, leaves, parts, pitch
    const int32_t* leaf
    const double* labels
    const double* scores
    const double* weight  # or NULL
    double quantile, extra_rows  # q and s
    int64_t* places  # by part and leaf: how many rows, and then where the next one goes
    double* residuals  # by leaf
    double* weights  # beside them, or NULL
    double* found

# The residuals among which a quantile is still sought.
cdef struct Candidates:
    Py_ssize_t count
    double* residuals
    double* weights  # or NULL


# ---- sorting by leaf

cdef inline Py_ssize_t first_row(const Job* job, Py_ssize_t part) noexcept nogil:
    return min(part * ceil_div(job.rows, job.parts), job.rows)


cdef void count_task(void* context, Py_ssize_t part, int member) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef int64_t* counts = job.places + part * job.pitch
    cdef Py_ssize_t i
    for i in range(first_row(&job, part), first_row(&job, part + 1)):
        counts[job.leaf[i]] += not job.weight or job.weight[i] > 0


cdef void turn_counts_into_places(Job* job) noexcept nogil:
    cdef Py_ssize_t leaf, part
    cdef int64_t total = 0
    cdef int64_t* place
    for leaf in range(job.leaves):
        for part in range(job.parts):
            place = &job.places[part * job.pitch + leaf]
            place[0], total = total, total + place[0]


cdef void scatter_task(void* context, Py_ssize_t part, int member) noexcept nogil:
    cdef Job job = (<Job*>context)[0]
    cdef int64_t* places = job.places + part * job.pitch
    cdef Py_ssize_t i, place
    for i in range(first_row(&job, part), first_row(&job, part + 1)):
        place = places[job.leaf[i]]
        if job.weight:
            if not job.weight[i] > 0:
                continue
            job.weights[place] = job.weight[i]
        job.residuals[place] = job.labels[i] - job.scores[i]
        places[job.leaf[i]] = place + 1


# ---- selecting

cdef inline double least_above(const double* x, Py_ssize_t n, double bound) noexcept nogil:
    cdef double lanes[LANES]
    cdef double least = INFINITY
    cdef Py_ssize_t i, j
    for j in range(LANES):
        lanes[j] = INFINITY
    for i in range(n // LANES):
        for j in range(LANES):
            lanes[j] = at_most(select(x[i * LANES + j] > bound, x[i * LANES + j], least), lanes[j])
    for i in range(n - n % LANES, n):
        lanes[0] = at_most(select(x[i] > bound, x[i], least), lanes[0])
    for j in range(LANES):
        least = at_most(lanes[j], least)
    return least


cdef inline double weight_below(const Candidates* rows, double bound) noexcept nogil:
    cdef const double* r = rows.residuals
    cdef const double* w = rows.weights
    cdef double lanes[LANES]
    cdef Py_ssize_t i, j, n = rows.count, count = 0
    if not w:
        for i in range(n):
            count += r[i] < bound
        return count
    for j in range(LANES):
        lanes[j] = 0
    for i in range(n // LANES):
        for j in range(LANES):
            lanes[j] += select(r[i * LANES + j] < bound, w[i * LANES + j], 0.0)
    for i in range(n - n % LANES, n):
        lanes[0] += select(r[i] < bound, w[i], 0.0)
    return fold_lanes(&lanes[0])


cdef inline void keep_side(Candidates* rows, double pivot, double side) noexcept nogil:
    """Those above the pivot for a side of 1, and those below it for -1."""
    cdef double* r = rows.residuals
    cdef double residual
    cdef Py_ssize_t i, kept = 0
    for i in range(rows.count):
        residual = r[kept] = r[i]
        if rows.weights:
            rows.weights[kept] = rows.weights[i]
        kept += side * residual > side * pivot
    rows.count = kept


cdef double mean_over(Candidates rows, double start, double length) noexcept nogil:
    """No row is shorter than the stretch, so it covers one residual or two."""
    cdef double pivot = 0, above = INFINITY, end
    while rows.count:
        pivot = rows.residuals[random_bits(0, rows.count) % <size_t>rows.count]
        if start < weight_below(&rows, pivot):
            above = pivot
            keep_side(&rows, pivot, -1)
            continue
        end = weight_below(&rows, nextafter(pivot, INFINITY))
        if start + length <= end:
            break
        if start < end:
            above = at_most(least_above(rows.residuals, rows.count, pivot), above)
            if above < INFINITY:  # or else only rounding took the stretch past the last row
                return pivot + (above - pivot) * (start + length - end) / length
            break
        start -= end
        keep_side(&rows, pivot, 1)
    return pivot


cdef void select_task(void* context, Py_ssize_t leaf, int member) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const int64_t* ends = job.places + (job.parts - 1) * job.pitch
    cdef Py_ssize_t first = ends[leaf - 1] if leaf else 0
    cdef Candidates rows = Candidates(ends[leaf] - first, job.residuals + first, NULL)
    cdef double total = rows.count, unit = 1
    if job.weights:
        rows.weights = job.weights + first
        total = block_sum(rows.weights, rows.count)
        unit = at_most(least_above(rows.weights, rows.count, 0), unit)
    cdef double s = job.extra_rows
    cdef double start = job.quantile * (total + s * unit) - (s + 1) * unit / 2
    job.found[leaf] = mean_over(rows, at_least(at_most(start, total - unit), 0.0), unit)


def by_leaf(cnp.ndarray leaf, Py_ssize_t leaves, cnp.ndarray labels, cnp.ndarray scores, weight,
            double quantile, str method):
    """0 for a leaf with no weight. The arrays are contiguous: `leaf` int32 and below `leaves`, and
    the others float64. `weight` may be None."""
    cdef Py_ssize_t rows = len(leaf)
    cdef int team = team_size(rows // leaves, 4 * rows)
    cdef Py_ssize_t pitch = leaves + CACHE_LINE // 8  # no two threads count in one cache line
    places, found = np.zeros((team, pitch), np.int64), np.empty(leaves)
    residuals, weights = np.empty(rows), None if weight is None else np.empty(rows)
    cdef Job job = Job(
        rows=rows, leaves=leaves, parts=team, pitch=pitch, leaf=<int32_t*>leaf.data,
        labels=<double*>labels.data, scores=<double*>scores.data, weight=<double*>data_of(weight),
        quantile=quantile, extra_rows={"linear": -1, "weibull": 1}[method],
        places=<int64_t*>data_of(places), residuals=<double*>data_of(residuals),
        weights=<double*>data_of(weights), found=<double*>data_of(found))
    cdef Work selection = Work(select_task, &job, leaves)
    with nogil:
        run(count_task, &job, team, team)
        turn_counts_into_places(&job)
        run(scatter_task, &job, team, team)
        run_one_by_one(&selection, 1, team)
    return found
