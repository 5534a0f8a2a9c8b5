"""Derivatives in high precision, from mpmath."""

import itertools
from types import SimpleNamespace

import mpmath
import numpy as np

EXACT = SimpleNamespace(
    exp=np.frompyfunc(mpmath.exp, 1, 1),
    log=np.frompyfunc(mpmath.log, 1, 1),
    where=lambda condition, yes, no: yes if condition else no,
    moveaxis=np.moveaxis,
)


def grid(*axes):
    return list(itertools.product(*axes))


def exact_terms(function, point, places):
    """A function's value, gradient and Hessian, by differences in 250 digits."""
    with mpmath.workdps(250):
        at, step = [mpmath.mpf(float(value)) for value in point], mpmath.mpf(10) ** -70

        def f(*moves):
            moved = list(at)
            for place, sign in moves:
                moved[place] += sign * step
            return function(moved)

        gradient = [(f((j, 1)) - f((j, -1))) / (2 * step) for j in places]
        corners = grid([1, -1], [1, -1])
        hessian = [
            [sum(a * b * f((j, a), (k, b)) for a, b in corners) / (2 * step) ** 2 for k in places]
            for j in places
        ]
        return float(f()), np.array(gradient, float), np.array(hessian, float)


def assert_relative(actual, expected, dtype, roundings):
    info = np.finfo(dtype)
    floor = max(float(info.smallest_normal), 1e-90)  # the differences' own error
    np.testing.assert_allclose(actual, expected, rtol=roundings * float(info.eps), atol=floor)
