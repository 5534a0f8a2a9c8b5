"""A pointwise loss from the user's own formula."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._core.arrays import Array
from .._kernels.pointwise.formula import PointwiseFormula
from .._symbolic.exported import evaluate_in_torch
from .._symbolic.graph import TWO_ARRAYS, Expression
from .._symbolic.migrations import formula_1_to_2
from .._symbolic.program import compile_expression
from .._symbolic.tracing import trace
from .base import Link
from .exported import Ops, Tensor
from .pointwise import PointwiseLoss
from .signatures import OfAnyArrays

_FORMAT_VERSION = 2
_METHODS_ARGUMENTS = "self", "sample_weight", "wrt", "grad_output", "out", "vector"


def _check_formula(name: str, value: object) -> Expression:
    if isinstance(value, Expression):
        return value
    if not callable(value):
        raise TypeError(f"{name} must be a function of the loss's arrays, not {value!r}")
    expression = trace(value)
    for array in expression.names:
        if array in _METHODS_ARGUMENTS:
            raise ValueError(
                f"a formula cannot call an array {array!r}. It may have any name but those of the "
                f"methods' own arguments: {', '.join(_METHODS_ARGUMENTS)}"
            )
    return expression


class CustomLoss(PointwiseLoss, OfAnyArrays):
    """Any formula of two to eight arrays, with all its derivatives.

    The function is called once, on symbols. It is differentiated symbolically and runs in the
    kernels, with no compiler. The loss pickles, even when it is made from a lambda.

    **Arrays.** A function of two parameters has `input` and `target`. With three to eight, the
    arrays take the parameters' names: those before `target` are predicted, and those after it are
    data. They broadcast to the shape of one of them; each element is an item.

    Parameters
    ----------
    formula : function of the arrays
        One item's loss, in NumPy's spelling. It may use numbers, arithmetic, comparisons (joined by
        ``&``, ``|`` and ``~``), NumPy's `where`, `clip`, `abs`, `minimum`, `maximum`, `sqrt`,
        `square`, `exp`, `expm1`, `log`, `log1p`, `logaddexp` and `tanh`, and `scipy.special`'s
        `gammaln`, `erf`, `erfc`, `ndtr`, `log_ndtr`, `expit`, `log_expit` and `xlogy`: at most 256
        operations and constants. The branch that `where` does not take never spoils a derivative.
        A parameter with a default keeps it, and is no array.

    Examples
    --------
    >>> cauchy = lossext.CustomLoss(lambda x, t: numpy.log1p((x - t) ** 2), reduction="sum")
    >>> print(cauchy.grad([1.0, 3.0], [0.0, 0.0]))
    [1.  0.6]
    >>> laplace = lossext.CustomLoss(
    ...     lambda centre, scale, target: abs(target - centre) / scale + numpy.log(2 * scale)
    ... )
    >>> print(*laplace.grad([0.0, 4.0], 1.0, [1.0, 1.0], wrt=("centre", "scale")))
    [-0.5  0.5] -1.0
    """

    formula: Callable[..., Any] | Expression = dataclasses.field(
        kw_only=False, metadata={"check": _check_formula}
    )

    if TYPE_CHECKING:  # type checkers miss that this one field is positional

        def __init__(
            self,
            formula: Callable[..., Any] | Expression,
            *,
            reduction: str = ...,
            empty_mean: float = ...,
        ) -> None: ...

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["_names"] = self._expression.names

    @property
    def _predicted(self) -> tuple[str, ...]:
        """The arrays before `target`; none if no array has that name."""
        return self._names[: self._names.index("target")] if "target" in self._names else ()

    @property
    def _data(self) -> tuple[str, ...]:
        """The arrays after `target`; none if no array has that name."""
        return self._names[self._names.index("target") + 1 :] if "target" in self._names else ()

    @property
    def _expression(self) -> Expression:
        return cast(Expression, self.formula)

    _domains = ()

    def _formula(self) -> PointwiseFormula:
        return compile_expression(self._expression)

    def _exported(self, ops: Ops, *arrays: Tensor) -> Tensor:
        return evaluate_in_torch(self._expression, arrays)

    @cached_property
    def _link(self) -> Link | None:
        """The link under which a score is the best one for the target that it predicts."""
        if self._names != TWO_ARRAYS:
            return None
        items = CustomLoss(self.formula, reduction="none")
        scores = np.array([[0.3], [1.7]])
        offsets = np.outer([-1, 1], [0.01, 0.1, 1, 10]).ravel()
        predicted: dict[Link, Array] = {
            "identity": scores,
            "log": np.exp(scores),
            "logit": 1 / (1 + np.exp(-scores)),
        }
        for link, targets in predicted.items():
            at_score, nearby = items(scores, targets), items(scores + offsets, targets)
            if np.isfinite(at_score).all() and not (nearby < at_score).any():
                return link
        return None

    def __getstate__(self) -> dict[str, Any]:
        options = self._options() | {"formula": self._expression.stored()}
        return {"format_version": _FORMAT_VERSION, "options": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = dict(state["options"])
        if state["format_version"] != _FORMAT_VERSION:
            self._check_format(state)  # which passes format 1 alone
            options["formula"] = formula_1_to_2(options["formula"])
        options["formula"] = Expression.from_stored(**options["formula"])
        type(self).__init__(self, **options)
