"""What `train_pairs` and `sampled_step` share: the parameters that they train, and their result."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    Array,
    DType,
    as_array,
    check_apart,
    check_writable,
    precision_of,
    same_elements,
)
from .._core.weights import total_sample_weight
from .._embeddings.optimizer import Optimizer, check_fusable, stepping, updater_of
from .._kernels.embedding.updater import Updater
from .._losses.base import Loss, Result, plan_of
from .kernel import SampledKernel

Parameter = Optimizer | ArrayLike  # an array is frozen
_NAMES = "query_optimizer", "row_optimizer", "bias_optimizer"


class Model(NamedTuple):
    kernel: SampledKernel
    queries: Array
    rows: Array
    bias: Array | None
    optimizers: tuple[Optimizer | None, ...]  # of those three
    precision: DType

    @contextmanager
    def stepping(self) -> Iterator[tuple[Updater | None, ...]]:
        """Keep other threads from saving or changing the optimizers."""
        with stepping(filter(None, self.optimizers)):
            yield tuple(None if each is None else updater_of(each) for each in self.optimizers)

    def check_apart_from(self, inputs: dict[str, Array | None]) -> None:
        for name, optimizer in zip(_NAMES, self.optimizers, strict=True):
            if optimizer is not None:
                check_apart(f"{name}'s parameter", optimizer.weight, inputs.items())


def check_model(loss: Loss, *parameters: Parameter | None) -> Model:
    """The queries and the rows may have the very same table, but overlap in no other way."""
    if not (isinstance(loss, Loss) and isinstance(kernel := plan_of(loss).kernel, SampledKernel)):
        raise TypeError(f"loss must be one of the sampled losses, not {loss!r}")
    arrays, trained = {}, {}
    for name, parameter in zip(_NAMES, parameters, strict=True):
        if hasattr(parameter, "step"):
            trained[name] = check_fusable(name, parameter)
            arrays[name] = trained[name].weight
        elif parameter is not None or name != "bias_optimizer":
            arrays[name] = as_array(name, parameter)
    for name in _NAMES[:2]:
        if arrays[name].ndim != 2 or len(arrays[name]) >= 2**32:
            raise ValueError(
                f"{name}'s table must be 2-D (rows, width), with fewer than 2**32 rows, "
                f"not of shape {arrays[name].shape}"
            )
    queries, rows, bias = map(arrays.get, _NAMES)
    assert queries is not None and rows is not None
    if queries.shape[1] != rows.shape[1]:
        raise ValueError(
            f"query_optimizer's table has width {queries.shape[1]}, "
            f"but row_optimizer's has width {rows.shape[1]}"
        )
    lead = next(iter(trained), "row_optimizer")
    for name in trained:
        array = check_writable(f"{name}'s parameter", arrays[name])
        if precision_of(array) is not precision_of(arrays[lead]):
            raise ValueError(
                f"all the trained parameters or none must be float64, but {name}'s is "
                f"{array.dtype} and {lead}'s is {arrays[lead].dtype}"
            )
        others = [(f"{k}'s", each) for k, each in arrays.items() if not same_elements(each, array)]
        check_apart(f"{name}'s parameter", array, others)
    optimizers = tuple(map(trained.get, _NAMES))
    return Model(kernel, queries, rows, bias, optimizers, precision_of(arrays[lead]))


def check_weights(sample_weight: ArrayLike | None, items: int) -> tuple[Array | None, float]:
    """One weight for each item, and their sum."""
    if sample_weight is None:
        return None, items
    weights = as_array("sample_weight", sample_weight)
    total = total_sample_weight(weights, (items,))
    return np.broadcast_to(weights, items), total


def reduced(loss: Loss, total: float, total_weight: float, precision: DType) -> Result:
    if loss.reduction == "mean":
        total = total / total_weight if total_weight else loss.empty_mean
    value: Result = precision.type(total)
    return value
