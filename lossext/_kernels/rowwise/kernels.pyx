"""The kernels of the losses whose input has a class axis."""

import math
from typing import NamedTuple

import numpy as np

from .._core.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    Arrays,
    Shape,
    float_type,
    same_elements,
)
from .._core.batch import Batch, check_either_target, class_axis
from .._core.elementwise import ZERO, scale_into
from .._core.kernel import ClassKernel, Product, Resizing
from .._kernels import BadElement
from .._kernels.arrays.request import Order, Request
from .._kernels.rowwise import driver, resized
from .._kernels.rowwise.tiles import RowFormula


def check_several_classes(name: str, shape: Shape, axis: int, instead: str) -> None:
    if 1 in shape and shape[axis := class_axis(axis, shape)] == 1:
        raise ValueError(
            f"{name} would take a softmax over one class, which is always 1 and trains nothing: "
            f"input has shape {shape}, with classes along axis {axis}. "
            f"For one logit of a binary mask or label, use {instead}"
        )


class Extras(NamedTuple):
    """Arrays of a pass that only some formulas have, in `driver.evaluate`'s order. tiles.pxd
    describes them."""

    item_inputs: Arrays = ()
    item_outputs: Arrays = ()
    class_input: Array | None = None
    class_sums: Array | None = None
    groups: int = 1


_NO_EXTRAS = Extras()
_GRADIENT = Order.GRADIENT  # looking up a member would be a twentieth of a small call


class RowKernel(ClassKernel):
    """A loss that reads every class of an item, computed a tile of items at a time."""

    formula: RowFormula

    costly_value = True

    def compute(self, batch: Batch, request: Request) -> float:
        return self.run(self.formula, batch, request)

    def can_accumulate(self, batch: Batch, request: Request) -> bool:
        return True

    def run(
        self, formula: RowFormula, batch: Batch, request: Request, extras: Extras = _NO_EXTRAS
    ) -> float:
        if request.vectors and request.vectors[0] is None:  # formulas count on the first
            request = request.replace(vectors=(ZERO, *request.vectors[1:]))
        if self.class_weight is not None and (weight := self._class_input(request)) is not None:
            extras = extras._replace(class_input=weight)
        arrays = batch.arrays if batch.labels is None else batch.arrays[:1]
        try:
            if batch.resizing:
                return run_resized(formula, arrays, batch, batch.resizing, request, extras)
            return driver.evaluate(formula, arrays, batch.axis, request, batch.labels, *extras)
        except BadElement as bad:
            raise self.domain_error(formula, batch, bad) from None

    def _class_input(self, request: Request) -> Array | None:
        if self.class_weight is None or request.in_float64:
            return self.class_weight
        return self.class_weight.astype(FLOAT32)


def run_resized(
    formula: RowFormula,
    arrays: Arrays,
    batch: Batch,
    resizing: Resizing,
    request: Request,
    extras: Extras = _NO_EXTRAS,
) -> float:
    """The driver adds to the input's gradient, and so needs it in the type computed in."""
    out = sums = request.gradients[0] if request.gradients else None
    if out is not None:
        precision = FLOAT64 if request.in_float64 else FLOAT32
        sums = out if out.dtype == precision else np.empty_like(out, precision)
        if not request.accumulate:
            sums.fill(0)
        elif sums is not out:
            scale_into(1.0, out, sums)
        request = request.replace(gradients=(sums, *request.gradients[1:]))
    value = 0.0
    if resizing.large.size:
        value = resized.evaluate(
            formula,
            arrays,
            batch.axis,
            request,
            large=resizing.large,
            spatial_axes=resizing.spatial_axes,
            align_corners=resizing.align_corners,
            labels=batch.labels,
            class_input=extras.class_input,
            class_sums=extras.class_sums,
            groups=extras.groups,
        )
    if out is not None and sums is not None and sums is not out:
        scale_into(1.0, sums, out)
    return value


def _can_repeat(batch: Batch, request: Request) -> bool:
    """Not once the pass has overwritten its input, or added to its outputs."""
    out = request.gradients[0] if request.gradients else None
    return not (request.accumulate or (out is not None and same_elements(out, batch.arrays[0])))


class SoftmaxKernel(RowKernel):
    """A loss on the softmax of its input, with one item per row of classes."""

    saved_product: RowFormula  # multiplies by the Hessian that `formula` saves
    saved_tiles: int = 1  # the softmax comes first
    for_labels: RowFormula | None = None  # a faster formula, to first order
    # What the error for an input of one class suggests. With None, such an input has a loss of 0.
    for_one_class: str | None = "BCEWithLogitsLoss"

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        if 1 in arrays[0].shape and self.for_one_class:
            check_several_classes(self.name, arrays[0].shape, self.axis, self.for_one_class)
        return check_either_target(arrays, weight, self.axis, self.class_weight, self.ignore_index)

    def compute(self, batch: Batch, request: Request) -> float:
        formula = self.formula
        if self.for_labels and batch.labels and request.order <= _GRADIENT:
            formula = self.for_labels
        value = self.run(formula, batch, request)
        if math.isinf(value) and not request.in_float64 and _can_repeat(batch, request):
            # A difference of logits can overflow float32 although the loss does not.
            return self.run(formula, batch, request.replace(in_float64=True))
        return value

    def save_hessian(self, batch: Batch, request: Request) -> Product:
        scores, axis = batch.arrays[0], batch.axis
        saved = tuple(np.empty_like(scores, batch.precision) for _ in range(self.saved_tiles))
        factors = tuple(np.empty_like(batch.like, FLOAT64) for _ in range(2))
        self.run(self.formula, batch, request.replace(hessians=saved), Extras(item_outputs=factors))
        dtype, in_float64 = float_type(scores), request.in_float64

        def product(vector: Array) -> Array:
            out, arrays = np.empty_like(saved[0], dtype), (saved[0], vector, *saved[1:])
            request = Request(Order.GRADIENT, in_float64, gradients=(out,))
            driver.evaluate(self.saved_product, arrays, axis, request, item_inputs=factors)
            return out

        return product
