"""Positive stand-ins for a Hessian, which boosting can divide by.

The arrays of one call have one shape and one contiguous layout.
"""

import numpy as np

cimport numpy as cnp

from ..simd.vmath cimport real, select, times
from .rows cimport TASK_ROWS, end_of_task, run_on_rows

cnp.import_array()

cdef struct Floor:
    Py_ssize_t size
    bint in_float64
    void* hessian
    const void* gradient
    double floor

cdef struct Secant:
    Py_ssize_t size
    const double* scores
    const double* best
    double nearest, farthest
    const double* gradient
    double* out


cdef inline void floor_loop(real* hessian, const real* gradient, real floor, Py_ssize_t start,
                            Py_ssize_t end) noexcept nogil:
    cdef real own, least, larger, smaller
    cdef Py_ssize_t i
    for i in range(start, end):
        own, least = max(hessian[i], <real>0), floor * abs(gradient[i])
        larger, smaller = max(own, least), min(own, least)
        hessian[i] = larger + times(smaller, <real>0.5 * smaller / larger)


cdef void floor_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Floor a = (<Floor*>context)[0]
    cdef Py_ssize_t start = task * TASK_ROWS, end = end_of_task(task, a.size)
    if a.in_float64:
        floor_loop(<double*>a.hessian, <const double*>a.gradient, a.floor, start, end)
    else:
        floor_loop(<float*>a.hessian, <const float*>a.gradient, <float>a.floor, start, end)


def apply_floor(cnp.ndarray hessian, cnp.ndarray gradient, double floor):
    """hessian = the smooth maximum of max(hessian, 0) and floor |gradient|, in float32 or float64.

    That is a + b^2 / 2a for a >= b. With the maximum itself, gradient / hessian would be the same
    on every row that is far from the fit, and LightGBM does not move while it finds no split.
    """
    cdef Floor a = Floor(size=hessian.size, in_float64=hessian.itemsize == 8, hessian=hessian.data,
                         gradient=gradient.data, floor=floor)
    run_on_rows(floor_task, &a, a.size)


cdef void away_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Secant a = (<Secant*>context)[0]
    cdef double residual
    cdef Py_ssize_t i
    for i in range(task * TASK_ROWS, end_of_task(task, a.size)):
        residual = a.scores[i] - a.best[i]
        a.out[i] = select(abs(residual) < a.nearest,
                          a.best[i] + select(residual < 0, -a.nearest, a.nearest), a.scores[i])


def away_from(cnp.ndarray best, cnp.ndarray scores, double nearest):
    """The scores, each moved to at least `nearest` from its best score. All are float64."""
    cdef cnp.ndarray out = np.empty_like(scores)
    cdef Secant a = Secant(
        size=scores.size, scores=<double*>scores.data, best=<double*>best.data, nearest=nearest,
        farthest=0, gradient=NULL, out=<double*>out.data)
    run_on_rows(away_task, &a, a.size)
    return out


cdef void secant_task(void* context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Secant a = (<Secant*>context)[0]
    cdef double distance, here, away
    cdef Py_ssize_t i
    for i in range(task * TASK_ROWS, end_of_task(task, a.size)):
        distance = abs(a.scores[i] - a.best[i])
        distance = select(distance < a.farthest, max(distance, a.nearest), a.farthest)
        here, away = abs(a.gradient[i]), abs(a.out[i])
        a.out[i] = select(away > here, away, here) / distance


def secant(cnp.ndarray best, cnp.ndarray scores, cnp.ndarray gradient, cnp.ndarray out,
           double nearest, double farthest):
    """out = max(|gradient|, |out|) / clip(|scores - best|, nearest, farthest). All are float64.

    `out` comes with the gradient at `away_from`'s scores. A NaN in it is passed over.
    """
    cdef Secant a = Secant(
        size=scores.size, scores=<double*>scores.data, best=<double*>best.data, nearest=nearest,
        farthest=farthest, gradient=<double*>gradient.data, out=<double*>out.data)
    run_on_rows(secant_task, &a, a.size)
