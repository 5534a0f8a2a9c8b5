"""An output layer and its cross-entropy, a chunk of items at a time."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, DType, check_shape
from .._core.linear import scale_into
from .._core.request import Batch, Order, Request
from .._kernels.embedding import grouping
from . import options
from .base import Loss
from .classification import CrossEntropyLoss

_CHUNKS = 5  # at least, so that a chunk's logits and its other scratch stay under a quarter
_MOST_ROWS = 1024  # more make the products no faster
_SMALL = 2**18  # logits that are not worth dividing
_BLOCK = 2**21  # elements of linear_weight converted or accumulated at a time


class LinearCrossEntropyLoss(Loss):
    """CrossEntropyLoss of input @ linear_weight.T + linear_bias, without holding all the logits.

    Arrays: input (..., features), linear_weight (classes, features), target (labels, or
    probabilities along the last axis), and linear_bias (classes,), which is optional and may be
    given by keyword. NumPy's BLAS does the products, for the kept items alone. First order only.

    >>> x, layer = [[1, 2]], [[1, 0], [0, 1], [1, 1]]
    >>> print(lossext.LinearCrossEntropyLoss()(x, layer, [2], linear_bias=[2, 1, 0]).round(4))
    1.0986
    """

    weight: ArrayLike | None = options.weights(ndim=1)
    ignore_index: int = options.integer(-100)
    label_smoothing: float = options.number(0.0, 0, 1)
    z_loss: float = options.number(0.0, 0)

    _names = ("input", "linear_weight", "target", "linear_bias")
    _optional_arrays = 1
    _highest_order = Order.GRADIENT

    def __call__(self, *arrays: ArrayLike, linear_bias: Any = None, **arguments: Any) -> Any:
        return super().__call__(*_with_bias(arrays, linear_bias), **arguments)

    def grad(self, *arrays: ArrayLike, linear_bias: Any = None, **arguments: Any) -> Any:
        return super().grad(*_with_bias(arrays, linear_bias), **arguments)

    def value_and_grad(
        self, *arrays: ArrayLike, linear_bias: Any = None, **arguments: Any
    ) -> tuple[Any, Any]:
        return super().value_and_grad(*_with_bias(arrays, linear_bias), **arguments)

    def total_weight(self, *arrays: ArrayLike, linear_bias: Any = None, **arguments: Any) -> float:
        return super().total_weight(*_with_bias(arrays, linear_bias), **arguments)

    @cached_property
    def _on_logits(self) -> CrossEntropyLoss:
        return CrossEntropyLoss(**self._options(), axis=-1)

    def _logits_batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        """With a stand-in for the logits, which takes no memory."""
        shape = (*arrays[0].shape[:-1], len(arrays[1]))
        stand_in = np.broadcast_to(np.zeros((), arrays[0].dtype), shape)
        return self._on_logits._batch([stand_in, arrays[2]], weight)

    def _batch(self, arrays: list[Array], weight: Array | None) -> Batch:
        x, table = arrays[:2]
        if table.ndim != 2 or x.shape[-1:] != table.shape[1:]:
            raise ValueError(
                "input must be (..., features) and linear_weight (classes, features), "
                f"not {x.shape} and {table.shape}"
            )
        if len(arrays) > 3:
            check_shape("linear_bias", arrays[3], table.shape[:1])
        batch = self._logits_batch(arrays, weight)
        return dataclasses.replace(batch, arrays=arrays, discrete=(2,) if batch.labels else ())

    def _kept_items(self, batch: Batch) -> Array:
        kept = np.ones(batch.shape, bool)
        if batch.weight is not None:
            kept &= batch.weight != 0
        if batch.labels:
            labels = grouping.as_int64(batch.labels.array).reshape(batch.shape)
            kept &= labels != self.ignore_index
            if batch.labels.class_weight is not None and not self.label_smoothing:
                kept &= batch.labels.class_weight.take(labels, mode="clip") != 0
        return np.flatnonzero(kept)

    @np.errstate(all="ignore")
    def _compute(self, batch: Batch, request: Request) -> float:
        dtype, classes, kept = batch.precision, len(batch.arrays[1]), self._kept_items(batch)
        outs = [*request.outs, None, None, None, None][:4]
        for out in (outs[0], outs[2], request.values):
            if out is not None:
                out.fill(0)
        layer = _Layer(batch.arrays[1], [*batch.arrays, None][3], dtype, outs[1], outs[3])
        rows = max(_SMALL // classes, min(-(-batch.like.size // _CHUNKS), _MOST_ROWS), 1)
        buffer, value = np.empty((min(rows, len(kept)), classes), dtype), 0.0
        for start in range(0, len(kept), rows):
            # A leading axis of 1 lets a single item be indexed like any others.
            at = np.unravel_index(kept[start : start + rows], (1, *batch.shape))
            x, logits = batch.arrays[0][None][at].astype(dtype, copy=False), buffer[: len(at[0])]
            layer.forward(x, logits)
            value += self._chunk(batch, request, at, logits)
            if request.order == Order.GRADIENT:
                layer.accumulate(x, logits)
            if outs[0] is not None:
                outs[0][None][at] = layer.backward(logits)
        layer.finish()
        return value

    def _chunk(self, batch: Batch, request: Request, at: Any, logits: Array) -> float:
        """The value of some items, whose logits become their gradient."""

        def part(array: Array | None) -> Any:
            return None if array is None else np.broadcast_to(array, batch.shape)[None][at]

        target = part(batch.labels.array) if batch.labels else batch.arrays[2][None][at]
        own = dataclasses.replace(
            request, weight=part(request.weight), upstream=part(request.upstream), outs=[]
        )
        own.values = part(request.values)
        by_target = request.outs[2] if request.outs else None
        if request.outs:
            own.outs = [logits, None if by_target is None else np.empty_like(logits)]
        try:
            value = self._on_logits._compute(self._on_logits._batch([logits, target], None), own)
        except ValueError:  # a negative probability, which this finds at its place in the batch
            self._on_logits(
                *self._logits_batch(batch.arrays, None).arrays, sample_weight=batch.weight
            )
            raise
        if request.values is not None:
            request.values[None][at] = own.values
        if by_target is not None:
            by_target[None][at] = own.outs[1]
        return value


class _Layer:
    """The products with linear_weight, a block of classes at a time, and its gradients' sums."""

    def __init__(
        self,
        table: Array,
        bias: Array | None,
        dtype: DType,
        table_out: Array | None,
        bias_out: Array | None,
    ) -> None:
        self.table, self.dtype, self.outs = table, dtype, (table_out, bias_out)
        self.bias = None if bias is None else bias.astype(dtype)
        size = max(_BLOCK // max(table.shape[1], 1), 1)
        self.blocks = [slice(start, start + size) for start in range(0, len(table), size)]
        self.sums = [
            out if out is None or out.dtype == dtype else np.empty(out.shape, dtype)
            for out in self.outs
        ]
        for total in self.sums:
            if total is not None:
                total.fill(0)

    def _block(self, block: slice) -> Array:
        return self.table[block].astype(self.dtype, copy=not self.table.flags.forc)

    def forward(self, x: Array, logits: Array) -> None:
        for block in self.blocks:
            np.matmul(x, self._block(block).T, out=logits[:, block])
            if self.bias is not None:
                logits[:, block] += self.bias[block]

    def backward(self, gradient: Array) -> Array:
        total = np.zeros((len(gradient), self.table.shape[1]), self.dtype)
        for block in self.blocks:
            total += gradient[:, block] @ self._block(block)
        return total

    def accumulate(self, x: Array, gradient: Array) -> None:
        by_table, by_bias = self.sums
        if by_table is not None:
            for block in self.blocks:
                by_table[block] += gradient[:, block].T @ x
        if by_bias is not None:
            column_sums = np.empty_like(by_bias)
            scale_into(1.0, gradient, column_sums)
            by_bias += column_sums

    def finish(self) -> None:
        for out, total in zip(self.outs, self.sums, strict=True):
            if out is not None and total is not out:
                out[...] = total


def _with_bias(arrays: tuple[ArrayLike, ...], bias: ArrayLike | None) -> tuple[ArrayLike, ...]:
    if len(arrays) == 4 and arrays[3] is None:
        arrays = arrays[:3]  # type: ignore[unreachable,unused-ignore]
    return arrays if bias is None else (*arrays, bias)
