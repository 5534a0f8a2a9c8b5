"""Sums and multiples of losses."""

import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, Arrays, Shape, Shaped
from .._core.batch import Batch
from .._core.checks import check_number
from .._core.elementwise import combine
from .._core.kernel import Kernel
from .._core.plan import Plan, Reduction
from .._embeddings.sparse import SparseRows
from .._kernels.arrays.request import Order, Request
from .base import Link, Loss, plan_of


class Term(NamedTuple):
    factor: float
    loss: Loss


class SumKernel(Kernel):
    """Runs each part's own plan, with its own reduction, and combines their results."""

    factors: tuple[float, ...]
    parts: tuple[Plan, ...]

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        if weight is not None or self.parts[0].reduction is Reduction.NONE:
            self.item_shape(arrays)
        batches = [part.kernel.check(arrays, weight) for part in self.parts]
        first, discrete = batches[0], tuple(place for each in batches for place in each.discrete)
        total = first.total_weight
        return Batch(arrays, first.precision, first.like, weight, total, discrete=discrete)

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        shapes = [(part.kernel.name, tuple(part.kernel.item_shape(arrays))) for part in self.parts]
        if any(shape != shapes[0][1] for _, shape in shapes):
            raise ValueError(
                'with sample_weight or reduction="none", the parts of a sum must have items of one '
                f"shape, not {', '.join(f'{name} {shape}' for name, shape in shapes)}"
            )
        return shapes[0][1]

    def new_derivative(self, array: Array, index: int) -> Array:
        return self.parts[0].kernel.new_derivative(array, index)

    def check_order(self, order: Order) -> None:
        for part in self.parts:
            part.kernel.check_order(order)

    def compute(self, batch: Batch, request: Request) -> float:
        outs = request.products or request.gradients
        wrt = tuple(place for place, out in enumerate(outs) if out is not None)
        by_item = self.parts[0].reduction is Reduction.NONE
        grad_output = request.upstream if by_item else request.scale
        results = [
            dataclasses.replace(part, order=request.order, wrt=wrt).run(
                batch.arrays, batch.weight, grad_output, request.vectors
            )
            for part in self.parts
        ]
        for k, out in enumerate(out for out in outs if out is not None):
            self._combine([derivatives[k] for _, derivatives in results], out)
        values = [np.asarray(value) for value, _ in results]
        if not by_item:
            return float(combine(self.factors, values, np.empty(())))
        if request.values is not None:
            combine(self.factors, values, request.values)
        return math.nan

    def _combine(self, derivatives: list[Array], out: Array | SparseRows) -> None:
        if not isinstance(out, SparseRows):
            combine(self.factors, derivatives, out)
            return
        first, *others = map(operator.mul, derivatives, self.factors)
        total = sum(others, first)
        out.indices, out.values = total.indices, total.values


def _check_terms(name: str, terms: tuple[Term, ...]) -> tuple[Term, ...]:
    first = terms[0].loss
    for _, loss in terms:
        loss._check_not_overridden("a sum of losses")
        if loss._names != first._names:
            raise TypeError(
                f"only losses of the same arrays can be added, but {type(first).__name__} takes "
                f"{first._names} and {type(loss).__name__} takes {loss._names}"
            )
        if (loss.reduction == "none") != (first.reduction == "none"):
            raise ValueError('a loss with reduction="none" can be added only to others like it')
    return tuple(Term(check_number("a loss's factor", factor), loss) for factor, loss in terms)


class SumOfLosses(Loss):
    """What ``a + b`` and ``0.5 * a`` give. Each part keeps its own reduction, and the sum has every
    method that all its parts have."""

    terms: tuple[Term, ...] = dataclasses.field(metadata={"check": _check_terms})
    reduction: str = dataclasses.field(
        init=False, default="mixed", metadata={"check": lambda name, value: value}
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        first = self.terms[0].loss
        vars(self).update(_names=first._names, _optional_arrays=first._optional_arrays)
        if all(loss.reduction == first.reduction for _, loss in self.terms):
            vars(self)["reduction"] = first.reduction

    def total_weight(
        self, *arrays: ArrayLike, sample_weight: ArrayLike | None = None, **named: ArrayLike
    ) -> float:
        """What the parts' means divide by, if they agree."""
        totals = [
            loss.total_weight(*arrays, sample_weight=sample_weight, **named)
            for _, loss in self.terms
        ]
        if not all(math.isclose(total, totals[0]) for total in totals):
            raise ValueError(f"the parts of this sum divide by {', '.join(map(str, totals))}")
        return totals[0]

    @property
    def _link(self) -> Link | None:
        """The one that the parts agree on. A part without a link, such as a penalty, has no say."""
        links = {loss._link for _, loss in self.terms} - {None}
        return links.pop() if len(links) == 1 else None

    @property
    def _terms(self) -> tuple[Term, ...]:
        return self.terms

    def _reduction(self) -> Reduction:
        return Reduction.NONE if self.reduction == "none" else Reduction.SUM

    def _make_kernel(self) -> SumKernel:
        parts = tuple(plan_of(loss) for _, loss in self.terms)
        return SumKernel(
            name="a sum of losses",
            names=self._names,
            sparse_derivatives=parts[0].kernel.sparse_derivatives,
            factors=tuple(factor for factor, _ in self.terms),
            parts=parts,
        )

    def _key(self) -> tuple[object, ...]:
        return self.terms

    def __repr__(self) -> str:
        return " + ".join(
            repr(loss) if factor == 1 else f"{factor!r} * {loss!r}" for factor, loss in self.terms
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """As the arithmetic that made it, so that a pickle names only the parts."""
        first, *others = (SumOfLosses(terms=(term,)) for term in self.terms)
        return (sum, (others, first)) if others else (operator.mul, tuple(self.terms[0]))


def terms_of(loss: Loss) -> tuple[Term, ...]:
    return loss.terms if isinstance(loss, SumOfLosses) else (Term(1.0, loss),)


def add_losses(a: Loss, b: Loss) -> Loss:
    return SumOfLosses(terms=terms_of(a) + terms_of(b))


def scale_loss(factor: float, loss: Loss) -> Loss:
    return SumOfLosses(terms=tuple(Term(factor * own, part) for own, part in terms_of(loss)))
