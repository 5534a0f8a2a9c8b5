"""A pointwise loss from the user's own formula."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .._core.arrays import Array
from .._kernels.pointwise.formula import PointwiseFormula
from .._symbolic.exported import evaluate_in_torch
from .._symbolic.graph import Expression
from .._symbolic.program import compile_expression
from .._symbolic.tracing import trace
from .base import Link
from .exported import Ops, Tensor
from .pointwise import PointwiseLoss
from .signatures import OfInputAndTarget


def _check_formula(name: str, value: object) -> Expression:
    if isinstance(value, Expression):
        return value
    if not callable(value):
        raise TypeError(f"{name} must be a function of input and target, not {value!r}")
    return trace(value)


class CustomLoss(PointwiseLoss, OfInputAndTarget):
    """Any formula of an input and a target, with all its derivatives.

    The function is called once, on symbols. It is differentiated symbolically and runs in the
    kernels, with no compiler. The loss pickles, even when it is made from a lambda.

    **Arrays.** `input` and `target` have any shapes that broadcast; each element is an item.

    Parameters
    ----------
    formula : function of (input, target)
        One item's loss, in NumPy's spelling. It may use numbers, arithmetic, comparisons (joined by
        ``&``, ``|`` and ``~``), and NumPy's `where`, `clip`, `abs`, `minimum`, `maximum`, `sqrt`,
        `square`, `exp`, `expm1`, `log`, `log1p`, `logaddexp` and `tanh`: at most 256 operations and
        constants. The branch that `where` does not take never spoils a derivative.

    Examples
    --------
    >>> cauchy = lossext.CustomLoss(lambda x, t: numpy.log1p((x - t) ** 2), reduction="sum")
    >>> print(cauchy.grad([1.0, 3.0], [0.0, 0.0]))
    [1.  0.6]
    """

    formula: Callable[[Any, Any], Any] | Expression = dataclasses.field(
        kw_only=False, metadata={"check": _check_formula}
    )

    if TYPE_CHECKING:  # type checkers miss that this one field is positional

        def __init__(
            self,
            formula: Callable[[Any, Any], Any] | Expression,
            *,
            reduction: str = ...,
            empty_mean: float = ...,
        ) -> None: ...

    @property
    def _expression(self) -> Expression:
        return cast(Expression, self.formula)

    def _formula(self) -> PointwiseFormula:
        return compile_expression(self._expression)

    def _exported(self, ops: Ops, x: Tensor, t: Tensor) -> Tensor:
        return evaluate_in_torch(self._expression, x, t)

    @cached_property
    def _link(self) -> Link | None:
        """The link under which a score is the best one for the target that it predicts."""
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
        state = super().__getstate__()
        state["options"]["formula"] = self._expression.stored()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._check_format(state)
        formula = Expression.from_stored(**state["options"]["formula"])
        super().__setstate__(state | {"options": state["options"] | {"formula": formula}})
