"""The module's tables, types and features, as the NumPy layer takes them."""

import mmap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter

from ..._core.arrays import Array
from ..._embeddings.features import Features
from ..._embeddings.tables import MakeOptimizer
from .._bridge.tensors import DTYPES, kernels_take, to_array, to_tensor

Given = tuple[int, int] | Tensor | Array  # a new table's shape, or a table to train in place
Optimizers = MakeOptimizer | Mapping[str, MakeOptimizer | None] | None
TensorFeatures = Mapping[str, Tensor | Sequence[Tensor | None]]


def numpy_tables(tables: Mapping[str, Given]) -> Any:
    if not isinstance(tables, Mapping):
        return tables  # for `describe_tables` to refuse
    return {name: _as_array(name, each, False) for name, each in tables.items()}


def numpy_types(dtype: object) -> Any:
    if isinstance(dtype, Mapping):
        return {name: numpy_types(each) for name, each in dtype.items()}
    return DTYPES.get(dtype, dtype) if isinstance(dtype, torch.dtype) else dtype


def trains_by_default(given: Given) -> bool:
    """Without an optimizer, a table that is given stays as it is, as with `from_pretrained`."""
    return given.requires_grad if isinstance(given, Tensor) else not isinstance(given, np.ndarray)


def as_parameter(given: Given, array: Array) -> Parameter:
    """On the memory of `array`. A parameter stays itself, so it may be tied to another module's."""
    if isinstance(given, Parameter):
        return given
    tensor = given.detach() if isinstance(given, Tensor) else to_tensor(_writable(array))
    return Parameter(tensor, trains_by_default(given))


def _writable(array: Array) -> Array:
    """torch has no read-only tensors, and a write to such memory would end the process. A file may
    be too large to copy, so it is mapped again, with private pages."""
    if array.flags.writeable:
        return array
    if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.filename:
        order: Any = "C" if array.flags.c_contiguous else "F"
        return np.memmap(array.filename, array.dtype, "c", array.offset, array.shape, order)
    return array.copy()


def learned_weights(features: TensorFeatures) -> dict[str, Tensor]:
    """The per-id weights that need a gradient, by their features' names."""
    return {
        name: each[2]
        for name, each in (features.items() if isinstance(features, Mapping) else ())
        if isinstance(each, (tuple, list))
        and len(each) == 3
        and isinstance(each[2], Tensor)
        and each[2].requires_grad
    }


def as_arrays(features: TensorFeatures, copy: bool) -> Features:
    """A step needs copies, since a loader may have reused its tensors by then."""
    if not hasattr(features, "keys"):  # a data frame will do
        raise TypeError(f"features must map names to ids, not be a {type(features).__name__}")
    arrays = {}
    for name, each in features.items():
        if isinstance(each, (tuple, list)):
            parts = [_as_array(name, part, copy) for part in each]
            arrays[name] = parts if isinstance(each, list) else tuple(parts)
        else:
            arrays[name] = _as_array(name, each, copy)
    return arrays


def _as_array(name: str, part: Any, copy: bool) -> Any:
    if isinstance(part, Tensor):
        if part.is_nested:
            raise TypeError(
                f"{name!r} is a nested tensor; of a jagged one, pass (x.values(), x.offsets()[:-1])"
            )
        is_usual = type(part) is Tensor and part.dtype is torch.int64 and part.is_cpu
        if not (is_usual or kernels_take((part,))):
            raise TypeError(f"{name!r} needs plain, real tensors on the CPU, not {part.type()}")
        return to_array(part).copy() if copy else to_array(part)
    return np.array(part) if copy and getattr(part, "ndim", 0) > 0 else part
