"""An output layer and its cross-entropy, a chunk of items at a time."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, Arrays, DType, Shape, Shaped, check_shape
from .._core.batch import Batch
from .._core.elementwise import scale_into
from .._core.kernel import Kernel
from .._core.matrices import NUMPY_PRODUCTS, MatrixProducts
from .._kernels.arrays.request import Order, Request
from .._kernels.embedding import grouping
from . import options
from .classification import CrossEntropyKernel, cross_entropy_kernel
from .exported import ClassRows, Counted, Ops, Tensor
from .signatures import OfOutputLayer

_CHUNKS = 5  # at least, so that a chunk's logits and its other scratch stay under a quarter
_MOST_ROWS = 1024  # more make the products no faster
_SMALL = 2**18  # logits that are not worth dividing
_BLOCK = 2**21  # elements of linear_weight converted or accumulated at a time

Index = tuple[Array, ...]


class LinearCrossEntropyKernel(Kernel):
    name: str = "LinearCrossEntropyLoss"
    names: tuple[str, ...] = OfOutputLayer._names
    on_logits: CrossEntropyKernel  # along the last axis
    smoothed: bool
    products: MatrixProducts = NUMPY_PRODUCTS

    second_order = False
    costly_value = True

    def check(self, arrays: Arrays, weight: Array | None) -> Batch:
        x, table = arrays[:2]
        if table.ndim != 2 or x.shape[-1:] != table.shape[1:]:
            raise ValueError(
                "input must be (..., features) and linear_weight (classes, features), "
                f"not {x.shape} and {table.shape}"
            )
        if len(arrays) > 3:
            check_shape("linear_bias", arrays[3], table.shape[:1])
        batch = self._check_target(arrays, weight)
        return batch.replace(arrays=arrays, discrete=(2,) if batch.labels else ())

    def item_shape(self, arrays: Sequence[Shaped]) -> Shape:
        return arrays[0].shape[:-1]

    @np.errstate(all="ignore")
    def compute(self, batch: Batch, request: Request) -> float:
        inputs, table, _, bias = (*batch.arrays, None)[:4]
        assert inputs is not None and table is not None
        grad_input, grad_table, grad_target, grad_bias = (
            *request.gradients,
            None,
            None,
            None,
            None,
        )[:4]
        for out in (grad_input, grad_target, request.values):
            if out is not None:
                out.fill(0)
        dtype, kept = batch.precision, self._kept_items(batch)
        layer = _Layer(self.products, table, bias, dtype, grad_table, grad_bias)
        rows = _chunk_rows(batch.like.size, table, grad_table is not None)
        buffer, value = np.empty((min(rows, len(kept)), len(table)), dtype), 0.0
        for start in range(0, len(kept), rows):
            # A leading axis of 1 lets a single item be indexed like any others.
            at = np.unravel_index(kept[start : start + rows], (1, *batch.shape))
            x, logits = inputs[None][at].astype(dtype, copy=False), buffer[: len(at[0])]
            layer.forward(x, logits)
            value += self._chunk(batch, request, at, logits)
            if request.order == Order.GRADIENT:
                layer.accumulate(x, logits)
            if grad_input is not None:
                grad_input[None][at] = layer.backward(logits)
        layer.finish()
        return value

    def _check_target(self, arrays: Arrays, weight: Array | None) -> Batch:
        """Against a stand-in for the logits, which takes no memory."""
        shape = (*arrays[0].shape[:-1], len(arrays[1]))
        stand_in = np.broadcast_to(np.zeros((), arrays[0].dtype), shape)
        return self.on_logits.check((stand_in, arrays[2]), weight)

    def _kept_items(self, batch: Batch) -> Array:
        kept = np.ones(batch.shape, bool)
        if batch.weight is not None:
            kept &= batch.weight != 0
        if batch.labels:
            labels = grouping.as_int64(batch.labels.array).reshape(batch.shape)
            kept &= labels != batch.labels.ignored
            if batch.labels.class_weight is not None and not self.smoothed:
                kept &= batch.labels.class_weight.take(labels, mode="clip") != 0
        return np.flatnonzero(kept)

    def _chunk(self, batch: Batch, request: Request, at: Index, logits: Array) -> float:
        """The value of some items, whose logits become their gradient."""

        def part(array: Array) -> Array:
            chosen: Array = np.broadcast_to(array, batch.shape)[None][at]
            return chosen

        target = part(batch.labels.array) if batch.labels else batch.arrays[2][None][at]
        grad_target = request.gradients[2] if request.gradients else None
        own_grad_target = None if grad_target is None else np.empty_like(logits)
        own = request.replace(
            weight=None if request.weight is None else part(request.weight),
            upstream=None if request.upstream is None else part(request.upstream),
            values=None if request.values is None else part(request.values),
            gradients=(logits, own_grad_target) if request.gradients else (),
        )
        try:
            value = self.on_logits.compute(self.on_logits.check((logits, target), None), own)
        except ValueError:  # a negative probability, which this finds at its position in the batch
            whole = self._check_target(batch.arrays, batch.weight)
            self.on_logits.compute(whole, Request(Order.VALUE, request.in_float64, batch.weight))
            raise
        if request.values is not None:
            request.values[None][at] = own.values
        if grad_target is not None:
            grad_target[None][at] = own_grad_target
        return value


def _chunk_rows(items: int, table: Array, with_table_gradient: bool) -> int:
    """Each chunk reads the table, and reads and writes its gradient, so a wide table needs tall
    chunks. Their logits may then take as much memory as that gradient does."""
    classes, features = table.shape
    rows = max(-(-items // _CHUNKS), features if with_table_gradient else 0)
    rows = max(_SMALL // classes, min(rows, _MOST_ROWS), 1)
    return -(-items // -(-items // rows)) if items else 1  # in equal parts


class LinearCrossEntropyLoss(OfOutputLayer):
    r"""An output layer and its cross-entropy, without ever holding all the logits.

    .. math:: \ell = \text{cross-entropy}(x W^\top + b, t)

    The logits are found a chunk of items at a time, by the BLAS, and only for the items that count.
    There are first derivatives only.

    **Arrays.** `input` (x) is (..., features), `linear_weight` (W) is (classes, features), and the
    optional `linear_bias` (b) is (classes,). `target` (t) holds labels of shape (...), or
    probabilities of shape (..., classes).

    Parameters
    ----------
    weight : array of shape (classes,), optional
        w, a non-negative weight for each class.
    ignore_index : int
        Items with this label are left out.
    label_smoothing : float
        From 0 to 1. It moves t that share of the way to uniform.
    z_loss : float
        z, at least 0. It keeps the logits' log-sum-exp near 0. With labels, its term is multiplied
        by the label's class weight.

    Examples
    --------
    >>> x, layer = [[1, 2]], [[1, 0], [0, 1], [1, 1]]
    >>> print(lossext.LinearCrossEntropyLoss()(x, layer, [2], linear_bias=[2, 1, 0]).round(4))
    1.0986
    """

    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)
    label_smoothing: float = options.number(0.0, 0, 1)
    z_loss: float = options.number(0.0, 0)

    _link = None

    def _make_kernel(self) -> LinearCrossEntropyKernel:
        on_logits = cross_entropy_kernel(
            axis=-1,
            ignore_index=self.ignore_index,
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            class_weight=options.checked(self.weight),
        )
        return LinearCrossEntropyKernel(on_logits=on_logits, smoothed=self.label_smoothing > 0)

    def _exported(
        self,
        ops: Ops,
        x: Tensor,
        linear_weight: Tensor,
        target: Tensor,
        linear_bias: Tensor | None = None,
        *,
        weight: Tensor | None = None,
    ) -> Counted:
        logits = ops.linear(x, linear_weight, linear_bias)
        rows = ClassRows.of(logits, target, -1, self.ignore_index, weight)
        return rows.cross_entropy(self.label_smoothing, self.z_loss)


class _Layer:
    """The products with linear_weight, a block of classes at a time, and its gradients' sums."""

    def __init__(
        self,
        products: MatrixProducts,
        table: Array,
        bias: Array | None,
        dtype: DType,
        table_out: Array | None,
        bias_out: Array | None,
    ) -> None:
        self.products, self.table, self.dtype = products, table, dtype
        self.outs = table_out, bias_out
        self.bias = None if bias is None else bias.astype(dtype)
        whole = products.adds_in_place and table.dtype == dtype and table.flags.forc
        size = len(table) if whole else max(_BLOCK // max(table.shape[1], 1), 1)
        self.blocks = [slice(start, start + size) for start in range(0, len(table), size)]
        self.sums = [
            out if out is None or out.dtype == dtype else np.empty(out.shape, dtype)
            for out in self.outs
        ]
        self.started = False  # whether the sums hold anything

    def _block(self, block: slice) -> Array:
        return self.table[block].astype(self.dtype, copy=not self.table.flags.forc)

    def forward(self, x: Array, logits: Array) -> None:
        for block in self.blocks:
            self.products.set(logits[:, block], x, self._block(block).T)
            if self.bias is not None:
                logits[:, block] += self.bias[block]

    def backward(self, gradient: Array) -> Array:
        total = np.zeros((len(gradient), self.table.shape[1]), self.dtype)
        for block in self.blocks:
            self.products.add(total, gradient[:, block], self._block(block))
        return total

    def accumulate(self, x: Array, gradient: Array) -> None:
        grad_table, grad_bias = self.sums
        multiply = self.products.add if self.started else self.products.set
        if grad_table is not None:
            for block in self.blocks:
                multiply(grad_table[block], gradient[:, block].T, x)
        if grad_bias is not None:
            column_sums = np.empty_like(grad_bias) if self.started else grad_bias
            scale_into(1.0, gradient, column_sums)
            if self.started:
                grad_bias += column_sums
        self.started = True

    def finish(self) -> None:
        for out, total in zip(self.outs, self.sums, strict=True):
            if out is not None and not self.started:
                out[...] = np.zeros((), out.dtype)
            elif out is not None and total is not out:
                out[...] = total
