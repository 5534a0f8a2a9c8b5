"""Calling a user's function on symbols, which record what NumPy is asked to do with them."""

import inspect
import math
import numbers
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .graph import (
    COMPARISONS,
    MOST_ARRAYS,
    MOST_STEPS,
    OPERAND_COUNTS,
    TWO_ARRAYS,
    Expression,
    Graph,
    array_steps,
    raise_to,
)

_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
# On conditions, which are held as 0 and 1. NumPy adds two of them as "or".
_LOGICAL = {
    **dict.fromkeys(("bitwise_and", "logical_and", "multiply", "minimum"), "minimum"),
    **dict.fromkeys(("bitwise_or", "logical_or", "add", "maximum"), "maximum"),
}


def trace(function: Callable[..., object]) -> Expression:
    parameters = _array_parameters(function)
    names = tuple(each.name for each in parameters) if len(parameters) > 2 else TWO_ARRAYS
    if len(names) > MOST_ARRAYS:
        raise ValueError(
            f"a formula may have at most {MOST_ARRAYS} arrays, not {len(names)}: {', '.join(names)}"
        )
    graph = Graph(array_steps(len(names)), MOST_STEPS)
    symbols = [Symbol(graph, index) for index in range(len(names))]
    keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    positional = len(names) - len(keywords)
    named = dict(zip(keywords, symbols[positional:], strict=True))
    try:
        result = function(*symbols[:positional], **named)
    except TypeError as error:
        if _passed_through_scipy_stats(error):
            _refuse(
                "scipy.stats on its arrays; write the density out, as z**2 / 2 + np.log(scale) for "
                "-norm.logpdf, and use scipy.special's ndtr for norm.cdf and log_ndtr for logcdf"
            )
        raise
    if not isinstance(result, Symbol):
        raise TypeError(f"a formula must return a function of its arguments, not {result!r}")
    return Expression.of(names, graph, _index(graph, result))


def _passed_through_scipy_stats(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    return modules[-1] == __name__ and any(each.startswith("scipy.stats") for each in modules)


def _array_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    """Those without a default, so that `lambda x, t, delta=1: ...` has two arrays."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        if any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values()):
            signature = inspect.signature(function)  # of what a decorator passes them on to
    except ValueError:  # a compiled function, such as np.subtract
        return []
    parameters = signature.parameters.values()
    if len(parameters) < 2 and not any(each.kind is each.VAR_POSITIONAL for each in parameters):
        raise TypeError(f"a formula must take from 2 to {MOST_ARRAYS} arrays, not {signature}")
    return [
        each
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def _refuse(what: str) -> NoReturn:
    raise TypeError(
        f"a formula cannot use {what}. It may use arithmetic, comparisons, NumPy's where, clip, "
        "abs, minimum, maximum, sqrt, square, exp, expm1, log, log1p, logaddexp and tanh, and "
        "scipy.special's gammaln, erf, erfc, ndtr, log_ndtr, expit, log_expit and xlogy"
    )


def _index(graph: Graph, operand: object) -> int:
    if isinstance(operand, Symbol):
        if operand.graph is not graph:
            _refuse("a value from another formula")
        return operand.index
    if isinstance(operand, np.ndarray) and not operand.ndim:
        operand = operand[()]
    if not isinstance(operand, numbers.Real | np.bool_):
        _refuse(f"{type(operand).__name__} as a constant, which must be one real number")
    return graph.constant(float(operand))


def _is_condition(operand: object) -> bool:
    if isinstance(operand, Symbol):
        return operand.is_condition
    return np.asarray(operand).dtype == bool


def _is_power_of_two(number: float | None) -> bool:
    """And one whose inverse float32 holds."""
    fraction, exponent = math.frexp(number or 0)
    return fraction == 0.5 and abs(exponent) < 126


class Symbol(NDArrayOperatorsMixin):
    """Stands for an array. The mixin turns Python's operators into NumPy's functions."""

    def __init__(self, graph: Graph, index: int, is_condition: bool = False) -> None:
        self.graph, self.index, self.is_condition = graph, index, is_condition

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: object, **options: Any
    ) -> Any:
        out = options.pop("out", [None])[0]
        if method != "__call__":
            _refuse(f"{ufunc.__name__}.{method}")
        if options or not isinstance(out, Symbol | None):
            _refuse(f"{ufunc.__name__} with {next(iter(options), 'out')}=")
        result = self._apply(ufunc.__name__, *operands)
        if out is None:
            return result
        out.index = result.index  # as in `d *= 2`
        out.is_condition &= result.is_condition
        return out

    def __array_function__(
        self, function: Callable[..., Any], types: object, arguments: Any, keywords: Any
    ) -> Any:
        if function is np.where and len(arguments) == 3:
            return self._apply("where", *arguments)
        if function is np.clip:
            return self._clip(*arguments, **keywords)
        _refuse(f"np.{function.__name__}")

    def clip(self, *bounds: object, **named: object) -> "Symbol":
        return self._clip(self, *bounds, **named)

    def _clip(
        self, a: object, a_min: object = None, a_max: object = None, **named: object
    ) -> "Symbol":
        """At a bound the derivative is still 1, as in torch."""
        low, high = named.pop("min", a_min), named.pop("max", a_max)
        if named:
            _refuse(f"clip with {next(iter(named))}=")
        for comparison, bound in (("less", low), ("greater", high)):
            if bound is None:
                continue
            a = self._apply("where", self._apply(comparison, a, bound), bound, a)
            number = self.graph.value_of(_index(self.graph, bound))
            if number is None or math.isnan(number):  # a bound of NaN gives NaN
                a = self._apply("where", self._apply("equal", bound, bound), a, bound)
        return self._apply("positive", a)

    def _apply(self, name: str, *operands: object) -> "Symbol":
        graph = self.graph
        indices = [_index(graph, each) for each in operands]
        # NumPy's type for the result: `where` has its branches'.
        of_conditions = all(map(_is_condition, operands[name == "where" :]))
        if name in _MIRRORED:
            name, indices = _MIRRORED[name], indices[::-1]
        if name == "positive":
            return Symbol(graph, indices[0], of_conditions)
        if name == "divide" and _is_power_of_two(graph.value_of(indices[1])):
            # By a power of two, a product is as exact, and faster.
            name, indices[1] = "multiply", graph.constant(1 / graph.steps[indices[1]].constant)
        if name == "fabs":
            name, of_conditions = "absolute", False
        if name == "log_expit":  # -log(1 + exp(-x))
            softplus = graph.apply(
                "logaddexp", graph.constant(0), graph.apply("negative", *indices)
            )
            name, indices = "negative", [softplus]
        if name in ("power", "float_power"):
            return Symbol(graph, raise_to(graph, *indices))
        if of_conditions and name in _LOGICAL:
            return Symbol(graph, graph.apply(_LOGICAL[name], *indices), is_condition=True)
        if of_conditions and name in ("invert", "logical_not"):
            name, indices = "equal", [indices[0], graph.constant(0)]
        if name not in OPERAND_COUNTS:
            _refuse(f"np.{name}" if hasattr(np, name) else name)
        is_condition = name in COMPARISONS or (of_conditions and name in ("where", "absolute"))
        return Symbol(graph, graph.apply(name, *indices), is_condition)

    def __bool__(self) -> NoReturn:
        _refuse("Python's `if`, `and`, `or`, `not`, `min` or `max`, which choose for all items")

    def __getitem__(self, *arguments: object) -> NoReturn:
        _refuse("indexing, since it sees one item at a time: give each column a parameter")

    __setitem__ = __getitem__

    def __len__(self) -> NoReturn:
        _refuse("`len`, since it sees one item at a time")

    def __index__(self) -> NoReturn:
        _refuse("an array as an index")

    def __float__(self) -> NoReturn:
        _refuse("`float` or the `math` module")

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        _refuse("np.array, or indexing or any other function that calls it")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse(f"an array's .{name}")
