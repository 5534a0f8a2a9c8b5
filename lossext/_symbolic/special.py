"""The special functions and their derivatives, in the operations that the interpreter has.

They are expanded after differentiation, so that each derivative has a form of its own that does not
cancel, and shares its costly parts with the value. Besides NumPy's functions, those parts are:

    gaussian(x, rate) = exp(-rate x^2), without the rounding of x^2
    normal_excess(a) = pdf(a) / ndtr(-a) - a, for a >= 0, which falls as 1 / a
    small_erf(x) = erf(x), for |x| <= 1
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .graph import Graph, array_steps
from .tracing import Symbol

_SQRT_TAU = math.sqrt(math.tau)
_Value = Any  # a Symbol, which NumPy's annotations do not take


def expand(graph: Graph, results: list[int]) -> tuple[Graph, list[int]]:
    """A new graph of what the results need, and their indices in it."""
    expanded = Graph(array_steps(graph.arrays))
    indices = {index: index for index in range(graph.arrays)}
    for index in graph.needed_for(results)[graph.arrays :]:
        operation, operands, constant = graph.steps[index]
        given = [indices[operand] for operand in operands]
        if operation in _EXPANSIONS:
            indices[index] = _EXPANSIONS[operation](*(Symbol(expanded, k) for k in given)).index
        elif operation == "constant":
            indices[index] = expanded.constant(constant)
        else:
            indices[index] = expanded.apply(operation, *given)
    return expanded, [indices[result] for result in results]


def _part(operation: str, x: Symbol, *constants: float) -> _Value:
    return Symbol(x.graph, x.graph.apply(operation, x.index, *map(x.graph.constant, constants)))


def _hazard(a: _Value) -> _Value:
    """pdf(a) / ndtr(-a), for a >= 0."""
    return a + _part("normal_excess", a)


def _density(x: _Value) -> _Value:
    return _part("gaussian", x, 0.5) * (1 / _SQRT_TAU)


def _tail(x: _Value) -> _Value:
    """ndtr(-|x|)."""
    return _density(x) / _hazard(abs(x))


def _ndtr(x: _Value) -> _Value:
    return np.where(x < 0, _tail(x), 1 - _tail(x))


def _log_ndtr(x: _Value) -> _Value:
    """Below 0 it is -x^2 / 2 - log(sqrt(2 pi) hazard(-x)). One logarithm serves both sides."""
    logarithm = np.log1p(np.where(x < 0, _SQRT_TAU * _hazard(abs(x)) - 1, -_tail(x)))
    return np.where(x < 0, -0.5 * x * x - logarithm, logarithm)


def _inverse_mills(x: _Value) -> _Value:
    """m = pdf(x) / ndtr(x)."""
    return np.where(x < 0, _hazard(abs(x)), _density(x) / (1 - _tail(x)))


def _inverse_mills_derivative(x: _Value) -> _Value:
    """-m (x + m). Below 0 that sum is the excess, and far out the product is 1 to every digit."""
    m = _inverse_mills(x)
    excess = np.where(x < 0, _part("normal_excess", abs(x)), np.minimum(x, 40) + m)
    return -np.where(x < -1e10, 1, m * excess)


def _erfc_of_abs(x: _Value) -> _Value:
    """2 ndtr(-sqrt(2) |x|)."""
    return _part("gaussian", x, 1) / _hazard(math.sqrt(2) * abs(x)) * math.sqrt(2 / math.pi)


def _erfc(x: _Value) -> _Value:
    return np.where(x < 0, 2 - _erfc_of_abs(x), _erfc_of_abs(x))


def _erf(x: _Value) -> _Value:
    return np.where(abs(x) < 1, _part("small_erf", x), _part("sign", x) * (1 - _erfc_of_abs(x)))


def _expit_derivative(x: _Value) -> _Value:
    return _part("expit", x) * _part("expit", -x)


def _tanh_derivative(x: _Value) -> _Value:
    """4 p (1 - p) with p = expit(-2 |x|), since 1 - tanh(x)^2 cancels in the tails."""
    p = _part("expit", -2 * abs(x))
    return p * (4 - 4 * p)


def _xlogy(x: _Value, y: _Value) -> _Value:
    """0 for x = 0, unless y is NaN."""
    return np.where((x == 0) & np.equal(y, y), 0, x * np.log(y))


_EXPANSIONS: dict[str, Callable[..., Symbol]] = {
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
    "inverse_mills": _inverse_mills,
    "inverse_mills_derivative": _inverse_mills_derivative,
    "erf": _erf,
    "erfc": _erfc,
    "expit_derivative": _expit_derivative,
    "tanh_derivative": _tanh_derivative,
    "xlogy": _xlogy,
}
