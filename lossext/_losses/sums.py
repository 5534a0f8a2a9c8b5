"""Sums and multiples of losses."""

import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, Arrays, Shape, Shaped, Slots
from .._core.batch import Batch
from .._core.checks import check_number
from .._core.elementwise import combine
from .._core.kernel import Kernel
from .._core.plan import Plan, Reduction
from .._core.weights import check_broadcasts
from .._embeddings.sparse import SparseRows
from .._kernels.arrays.request import Order, Request
from .base import Link, Loss, plan_of
from .pixel_weights import pixel_weight


class Term(NamedTuple):
    factor: float
    loss: Loss


class _Part(NamedTuple):
    factor: float
    plan: Plan
    kernel: Kernel  # the plan's, with any weights of pixels
    batch: Batch


class _SumBatch(Batch):
    parts: list[_Part]


class SumKernel(Kernel):
    """Runs each part with its own reduction. A part's factor joins the scale of its derivatives,
    so it is applied before they are rounded, and they are added into one array."""

    factors: tuple[float, ...]
    plans: tuple[Plan, ...]

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        if weight is not None or self.plans[0].reduction is Reduction.NONE:
            self.item_shape(arrays)
        weighed = self._weighed_kernels()
        parts = []
        for factor, plan in zip(self.factors, self.plans, strict=True):
            kernel, own_weight = plan.kernel, weight
            if weight is not None and kernel not in weighed:
                shape = self.item_shape(arrays)
                of_pixels = pixel_weight(weight, arrays[0].shape, shape, weighed[0])
                check_broadcasts("sample_weight", of_pixels, shape)
                of_pixels = of_pixels[(None,) * (len(shape) - of_pixels.ndim)]
                kernel, own_weight = kernel.with_pixel_weight(of_pixels, arrays[0].shape), None
            parts.append(_Part(factor, plan, kernel, kernel.check(arrays, own_weight)))
        first = parts[0].batch
        discrete = tuple(index for part in parts for index in part.batch.discrete)
        batch = _SumBatch(
            arrays, first.precision, first.like, weight, first.total_weight, discrete=discrete
        )
        batch.parts = parts
        return batch

    def _weighed_kernels(self) -> list[Kernel]:
        """Those whose items `sample_weight` weighs. Beside a loss on pixels, one that pools them
        takes the same weights for its pixels."""
        kernels = [plan.kernel for plan in self.plans]
        if self.plans[0].reduction is Reduction.NONE:
            return kernels
        return [kernel for kernel in kernels if not kernel.pools_pixels] or kernels

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        shapes = [(each.name, tuple(each.item_shape(arrays))) for each in self._weighed_kernels()]
        if any(shape != shapes[0][1] for _, shape in shapes):
            raise ValueError(
                'with sample_weight or reduction="none", the parts of a sum must have items of one '
                f"shape, not {', '.join(f'{name} {shape}' for name, shape in shapes)}"
            )
        return shapes[0][1]

    def new_derivative(self, array: Array, index: int) -> Array:
        return self.plans[0].kernel.new_derivative(array, index)

    def check_order(self, order: Order) -> None:
        for plan in self.plans:
            plan.kernel.check_order(order)

    def compute(self, batch: Batch, request: Request) -> float:
        assert isinstance(batch, _SumBatch)
        # A part that cannot add to an array needs none of its own if it comes first.
        parts = sorted(batch.parts, key=lambda p: p.kernel.can_accumulate(p.batch, request))
        values = request.values
        own_values = values if values is None or len(parts) == 1 else np.empty_like(values)
        total, overflowed = 0.0, False
        for count, part in enumerate(parts):
            value = _run(part, request, own_values, accumulate=count > 0)
            total += part.factor and part.factor * value
            overflowed |= count > 0 and math.isinf(value)
            if values is not None and own_values is not None:
                combine((part.factor, float(count > 0)), (own_values, values), values)
        if overflowed and not request.in_float64:  # which a part alone would have tried itself
            return self.compute(batch, request.replace(in_float64=True))
        return total


def _run(part: _Part, request: Request, values: Array | None, accumulate: bool) -> float:
    """The part's reduced value, before its factor."""
    _, plan, kernel, batch = part
    scale = part.factor * request.scale
    by_item = plan.reduction is Reduction.NONE
    own = plan.request(batch, None if by_item else scale)
    is_extreme = by_item and scale != 0 and not 1e-30 < abs(scale) < 1e30
    own = request.replace(
        in_float64=request.in_float64 or own.in_float64 or is_extreme,
        weight=batch.weight,
        divisor=own.divisor,
        scale=scale if by_item else own.scale,
        values=values,
        accumulate=accumulate,
    )
    if accumulate and not kernel.can_accumulate(batch, own):
        value = _compute_apart(kernel, batch, own)
    else:
        value = kernel.compute(batch, own)
    if by_item or plan.reduction is Reduction.SUM or plan.divisor(batch):
        return value
    return 0.0 if request.order == Order.HVP else plan.empty_mean


def _compute_apart(kernel: Kernel, batch: Batch, request: Request) -> float:
    """Into new arrays, which are then added to the request's."""

    def new(outs: Slots) -> Slots:
        return tuple(
            None if out is None else kernel.new_derivative(batch.arrays[index], index)
            for index, out in enumerate(outs)
        )

    gradients, hessians = new(request.gradients), new(request.hessians)
    own = request.replace(gradients=gradients, hessians=hessians, accumulate=False)
    value = kernel.compute(batch, own)
    for out, found in zip(request.gradients + request.hessians, gradients + hessians, strict=True):
        if out is not None and found is not None:
            _add_to(out, found)
    return value


def _add_to(out: Array | SparseRows, term: Any) -> None:
    if isinstance(out, SparseRows):
        total = out + term
        out.indices, out.values = total.indices, total.values
    else:
        combine((1.0, 1.0), (out, term), out)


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
    method that all its parts have. Where `DiceLoss` is added to a loss on pixels, `sample_weight`
    weighs the pixels of both."""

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
        plans = tuple(plan_of(loss) for _, loss in self.terms)
        return SumKernel(
            name="a sum of losses",
            names=self._names,
            sparse_derivatives=plans[0].kernel.sparse_derivatives,
            factors=tuple(factor for factor, _ in self.terms),
            plans=plans,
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
