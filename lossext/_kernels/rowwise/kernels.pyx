# built once
"""The kernels of the losses that read every class of an item. They are compiled, since a small call
would otherwise spend a third of its time here."""

from collections import namedtuple

import numpy as np

from ..._core.arrays import FLOAT32, FLOAT64, same_elements
from ..._core.elementwise import ZERO, scale_into
from ..._core.kernel import ClassKernel
from .. import BadElement
from . import driver, resized

cimport numpy as cnp
from libc.math cimport isinf

from ..._core.batch cimport Batch, check_either_target, class_axis
from ..arrays.intake cimport float_type
from ..arrays.request cimport GRADIENT, Request, slot

cnp.import_array()

# Arrays of a pass that only some formulas have, in `driver.evaluate`'s order. tiles.pxd describes
# them.
Extras = namedtuple("Extras", "item_inputs item_outputs class_input class_sums groups",
                    defaults=((), (), None, None, 1))


class RowKernel(ClassKernel):
    """A loss that is computed a tile of items at a time."""

    formula: object

    costly_value = True

    def compute(self, Batch batch not None, Request request not None):
        return run_formula(self, self.formula, batch, request, None)

    def can_accumulate(self, batch, request):
        return True

    def run(self, formula, Batch batch not None, Request request not None, extras=None):
        """Without `extras`, the formula's class input is the class weights."""
        return run_formula(self, formula, batch, request, extras)


class SoftmaxKernel(RowKernel):
    """A loss on the softmax of its input, with one item per row of classes."""

    saved_product: object  # the formula that multiplies by the Hessian that `formula` saves
    saved_tiles: int = 1  # the softmax comes first
    for_labels: object = None  # a faster formula, to first order
    # What the error for an input of one class suggests. With None, such an input has a loss of 0.
    for_one_class: object = "BCEWithLogitsLoss"

    def check(self, tuple arrays not None, cnp.ndarray weight):
        axis = self.axis
        if has_axis_of_one(arrays[0]) and self.for_one_class:
            check_several_classes(self.name, arrays[0].shape, axis, self.for_one_class)
        return check_either_target(arrays, weight, axis, self.class_weight, self.ignore_index)

    def compute(self, Batch batch not None, Request request not None):
        suits_labels = batch.labels is not None and request.order <= GRADIENT
        formula = (suits_labels and self.for_labels) or self.formula
        cdef double value = run_formula(self, formula, batch, request, None)
        if isinf(value) and not request.in_float64 and can_repeat(batch, request):
            # A difference of logits can overflow float32 although the loss does not.
            return run_formula(self, formula, batch, request.replace(in_float64=True), None)
        return value

    def save_hessian(self, Batch batch not None, Request request not None):
        scores, axis = batch.arrays[0], batch.axis
        saved = tuple([np.empty_like(scores, batch.precision) for _ in range(self.saved_tiles)])
        factors = np.empty_like(batch.like, FLOAT64), np.empty_like(batch.like, FLOAT64)
        extras = Extras(item_outputs=factors, class_input=class_input(self.class_weight, request))
        run_formula(self, self.formula, batch, request.replace(hessians=saved), extras)
        dtype, in_float64 = float_type(scores), request.in_float64

        def product(vector):
            out, arrays = np.empty_like(saved[0], dtype), (saved[0], vector, *saved[1:])
            own = Request(GRADIENT, in_float64, gradients=(out,))
            driver.evaluate(self.saved_product, arrays, axis, own, item_inputs=factors)
            return out

        return product


cdef double run_formula(kernel, formula, Batch batch, Request request, extras) except? -1:
    if request.vectors and request.vectors[0] is None:  # formulas count on the first
        request = request.replace(vectors=(ZERO, *request.vectors[1:]))
    if extras is None and (weight := kernel.class_weight) is not None:
        extras = Extras(class_input=class_input(weight, request))
    arrays = batch.arrays if batch.labels is None else batch.arrays[:1]
    try:
        if batch.resizing is not None:
            return run_resized(formula, arrays, batch, batch.resizing, request, extras)
        if extras is None:
            return driver.evaluate(formula, arrays, batch.axis, request, batch.labels)
        return driver.evaluate(formula, arrays, batch.axis, request, batch.labels, *extras)
    except BadElement as bad:
        raise kernel.domain_error(formula, batch, bad) from None


cdef object class_input(class_weight, Request request):
    if class_weight is None or request.in_float64:
        return class_weight
    return class_weight.astype(FLOAT32)


cpdef double run_resized(formula, arrays, Batch batch, resizing, Request request,
                         extras=None) except? -1:
    """The driver adds to the input's gradient, and so needs it in the type computed in."""
    out = sums = slot(request.gradients, 0)
    if out is not None:
        precision = FLOAT64 if request.in_float64 else FLOAT32
        sums = out if out.dtype == precision else np.empty_like(out, precision)
        if not request.accumulate:
            sums.fill(0)
        elif sums is not out:
            scale_into(1.0, out, sums)
        request = request.replace(gradients=(sums, *request.gradients[1:]))
    cdef double value = 0
    if resizing.large.size:
        extras = extras or Extras()
        value = resized.evaluate(
            formula, arrays, batch.axis, request, large=resizing.large,
            spatial_axes=resizing.spatial_axes, align_corners=resizing.align_corners,
            labels=batch.labels, class_input=extras.class_input, class_sums=extras.class_sums,
            groups=extras.groups)
    if sums is not out:
        scale_into(1.0, sums, out)
    return value


cdef bint can_repeat(Batch batch, Request request) except -1:
    """Not once the pass has overwritten its input, or added to its outputs."""
    out = slot(request.gradients, 0)
    return not (request.accumulate or (out is not None and same_elements(out, batch.arrays[0])))


cdef bint has_axis_of_one(cnp.ndarray array) noexcept:
    cdef int k
    for k in range(array.ndim):
        if array.shape[k] == 1:
            return True
    return False


def check_several_classes(name, shape, axis, instead):
    if 1 not in shape:
        return
    axis = class_axis(axis, shape)
    if shape[axis] == 1:
        raise ValueError(
            f"{name} would take a softmax over one class, which is always 1 and trains nothing: "
            f"input has shape {shape}, with classes along axis {axis}. "
            f"For one logit of a binary mask or label, use {instead}")
