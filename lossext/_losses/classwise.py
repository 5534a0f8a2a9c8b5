"""The kernels of the losses whose input has a class axis."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from .._core.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Scalar,
    Shape,
    Shaped,
    float_type,
    index_error,
    precision_of,
    same_elements,
)
from .._core.elementwise import ZERO, as_float64, scale_into
from .._core.kernel import Arrays, Batch, Kernel, Product, Resizing
from .._core.request import Labels, Order, Request
from .._core.weights import check_total, total_sample_weight
from .._kernels import BadElement
from .._kernels.arrays import weights
from .._kernels.rowwise import driver, resized
from .._kernels.rowwise.tiles import RowFormula


def class_axis(axis: int, shape: Shape) -> int:
    """Counted from the start. A 1-D array is one item."""
    if not shape:
        raise ValueError("input must have a class axis, but it is 0-d")
    axis = 0 if len(shape) == 1 and axis == 1 else axis
    if not -len(shape) <= axis < len(shape):
        raise np.exceptions.AxisError(axis, len(shape), f"input of shape {shape}")
    if not shape[axis]:
        raise ValueError(f"input of shape {shape} has no classes along axis {axis % len(shape)}")
    return axis % len(shape)


def items_along(axis: int, scores: Array) -> tuple[int, Array]:
    """The class axis, and an array of the items' shape and layout: one item for each position along
    every other axis."""
    axis = class_axis(axis, scores.shape)
    return axis, scores[(slice(None),) * axis + (0, ...)]


def count_labels(labels: Labels, weight: Array | None) -> float:
    """Check the labels of the kept items, and sum their weights."""
    try:
        return check_total(weights.total(weight, labels))
    except BadElement as bad:
        limit = f"{labels.classes} classes"
        raise index_error("Target", "target", labels.array, bad.index, limit) from None


def warn_of_one_class(name: str, batch: Batch, instead: str) -> None:
    if batch.arrays[0].shape[batch.axis] == 1:
        warnings.warn(
            f"{name} takes a softmax over one class, which is always 1, so its gradient is 0; "
            f"for a binary mask use {instead}",
            stacklevel=6,
        )


class ClassKernel(Kernel):
    """What is shared by every loss over classes, whichever driver runs it."""

    axis: int = -1
    class_weight: Array | None = None  # float64, contiguous
    ignore_index: int | None = None

    def with_weight(self, weight: Array) -> Self:
        return replace(self, class_weight=as_float64(weight))

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        shape = arrays[0].shape
        axis = class_axis(self.axis, shape)
        return *shape[:axis], *shape[axis + 1 :]

    def without_labels(self, arrays: Arrays, weight: Array | None) -> Batch:
        axis, like = self._items(arrays[0])
        total = total_sample_weight(weight, like.shape)
        return Batch(arrays, precision_of(arrays[0]), like, weight, total, axis)

    def with_labels(self, arrays: Arrays, weight: Array | None, *other_shapes: Shape) -> Batch:
        """`other_shapes` are those of other kinds of target, for the error."""
        scores, target = arrays
        axis, like = self._items(scores)
        if weight is not None:
            total_sample_weight(weight, like.shape)
        if scores.ndim == 1 and target.shape == (1,):
            target = target.reshape(())
        elif target.shape == (*like.shape[:axis], 1, *like.shape[axis:]) != scores.shape:
            target = target.squeeze(axis)
        if target.shape != like.shape:
            shapes = " or ".join(map(str, (like.shape, *other_shapes)))
            raise ValueError(
                f"target must have shape {shapes} for input of shape {scores.shape} with classes "
                f"along axis {axis}, not {target.shape}"
            )
        labels = Labels(target, scores.shape[axis], self.ignore_index, self.class_weight)
        total = count_labels(labels, weight)
        return Batch(arrays, precision_of(scores), like, weight, total, axis, labels, discrete=(1,))

    def with_either_target(self, arrays: Arrays, weight: Array | None) -> Batch:
        """A target of the input's shape holds probabilities, and any other holds labels."""
        scores, target = arrays
        if target.shape != scores.shape:
            return self.with_labels(arrays, weight, scores.shape)
        if self.ignore_index is not None and self.ignore_index >= 0:
            raise ValueError(
                f"ignore_index={self.ignore_index} needs labels, but target has the input's shape "
                f"{scores.shape} and so holds probabilities"
            )
        return self.without_labels(arrays, weight)

    def plainly_ignored(self) -> int | None:
        """The ignored label, if the options allow `compute_plain`."""
        return self.ignore_index if self.class_weight is None and self.axis in (1, -1) else None

    def _items(self, scores: Array) -> tuple[int, Array]:
        axis, like = items_along(self.axis, scores)
        if self.class_weight is not None and len(self.class_weight) != scores.shape[axis]:
            raise ValueError(
                f"weight has {len(self.class_weight)} entries, but input has "
                f"{scores.shape[axis]} classes"
            )
        return axis, like


class Extras(NamedTuple):
    """Arrays of a pass that only some formulas have. tiles.pxd describes them."""

    item_inputs: Arrays = ()
    item_outputs: Arrays = ()
    class_input: Array | None = None
    class_sums: Array | None = None
    groups: int = 1


_NO_EXTRAS = Extras()


class RowKernel(ClassKernel):
    """A loss that reads every class of an item, computed a tile of items at a time."""

    formula: RowFormula

    costly_value = True

    def compute(self, batch: Batch, request: Request) -> float:
        return self.run(self.formula, batch, request)

    def run(
        self, formula: RowFormula, batch: Batch, request: Request, extras: Extras = _NO_EXTRAS
    ) -> float:
        if request.vectors and request.vectors[0] is None:  # formulas count on the first
            request = request._replace(vectors=(ZERO, *request.vectors[1:]))
        if (weight := self._class_input(request)) is not None:
            extras = extras._replace(class_input=weight)
        arrays = batch.arrays if batch.labels is None else batch.arrays[:1]
        try:
            if batch.resizing:
                return _run_resized(formula, arrays, batch, batch.resizing, request, extras)
            return driver.evaluate(
                formula,
                arrays,
                batch.axis,
                request,
                labels=batch.labels,
                class_input=extras.class_input,
                item_inputs=extras.item_inputs,
                item_outputs=extras.item_outputs,
                class_sums=extras.class_sums,
                groups=extras.groups,
            )
        except BadElement as bad:
            raise self.domain_error(formula, batch, bad) from None

    def _class_input(self, request: Request) -> Array | None:
        if self.class_weight is None or request.in_float64:
            return self.class_weight
        return self.class_weight.astype(FLOAT32)


def _run_resized(
    formula: RowFormula,
    arrays: Arrays,
    batch: Batch,
    resizing: Resizing,
    request: Request,
    extras: Extras,
) -> float:
    """The driver adds to the input's gradient, and so needs it in the type computed in."""
    out = sums = request.gradients[0] if request.gradients else None
    if out is not None:
        precision = FLOAT64 if request.in_float64 else FLOAT32
        sums = out if out.dtype == precision else np.empty_like(out, precision)
        sums.fill(0)
        request = request._replace(gradients=(sums, *request.gradients[1:]))
    value = 0.0
    if resizing.large.size:
        value = resized.evaluate(
            formula,
            arrays,
            batch.axis,
            request,
            large=resizing.large,
            spatial_axes=resizing.large.ndim - 2,
            align_corners=resizing.align_corners,
            labels=batch.labels,
            class_input=extras.class_input,
            class_sums=extras.class_sums,
            groups=extras.groups,
        )
    if out is not None and sums is not None and sums is not out:
        scale_into(1.0, sums, out)
    return value


def _overwrites(batch: Batch, request: Request) -> bool:
    out = request.gradients[0] if request.gradients else None
    return out is not None and same_elements(out, batch.arrays[0])


class SoftmaxKernel(RowKernel):
    """A loss on the softmax of its input, with one item per row of classes."""

    saved_product: RowFormula  # multiplies by the Hessian that `formula` saves
    saved_tiles: int = 1  # the softmax comes first
    for_labels: RowFormula | None = None  # a faster formula, to first order

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        return self.with_either_target(arrays, weight)

    def compute(self, batch: Batch, request: Request) -> float:
        formula = self.formula
        if self.for_labels and batch.labels and request.order <= Order.GRADIENT:
            formula = self.for_labels
        value = self.run(formula, batch, request)
        if math.isinf(value) and not request.in_float64 and not _overwrites(batch, request):
            # A difference of logits can overflow float32 although the loss does not.
            return self.run(formula, batch, request._replace(in_float64=True))
        return value

    def compute_plain(
        self, arrays: tuple[object, ...], mean: bool, with_gradient: bool, grad_output: float
    ) -> tuple[Scalar, Array | None] | None:
        formula, ignored = self.for_labels, self.plainly_ignored()
        if formula is None or ignored is None:
            return None
        found = driver.evaluate_plain(formula, arrays, ignored, mean, with_gradient, grad_output)
        return None if found and math.isinf(found[0]) else found

    def save_hessian(self, batch: Batch, request: Request) -> Product:
        scores, axis = batch.arrays[0], batch.axis
        saved = tuple(np.empty_like(scores, batch.precision) for _ in range(self.saved_tiles))
        factors = tuple(np.empty_like(batch.like, FLOAT64) for _ in range(2))
        self.run(
            self.formula, batch, request._replace(products=saved), Extras(item_outputs=factors)
        )
        dtype, in_float64 = float_type(scores), request.in_float64

        def product(vector: Array) -> Array:
            out, arrays = np.empty_like(saved[0], dtype), (saved[0], vector, *saved[1:])
            request = Request(Order.GRADIENT, in_float64, gradients=(out,))
            driver.evaluate(self.saved_product, arrays, axis, request, item_inputs=factors)
            return out

        return product
