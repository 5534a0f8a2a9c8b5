"""Tensors as arrays and back, without copies."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy, get_num_threads, strided

from ..._core.arrays import BFLOAT16_BITS, Array, DType
from ..._core.matrices import MatrixProducts
from ..._kernels.arrays.memory import borrow
from ..._kernels.runtime import threads
from .internals import STAND_INS

threads.share_loaded_runtime()

_NAMES = "float16 float32 float64 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64"
DTYPES: dict[torch.dtype, DType] = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
DTYPES[torch.bfloat16] = BFLOAT16_BITS
REAL_TENSORS = {Tensor, torch.nn.Parameter}
_PLAIN_TENSORS = REAL_TENSORS | set(STAND_INS)
_PLAIN_OPTIONS = {type(None), str, int, float, bool}
_FRESH_BYTES = 2**19  # from which Windows' heap does not reuse memory


def kernels_take(arguments: Iterable[Any]) -> bool:
    """False if there is one that only torch can work on, or judge."""
    for each in arguments:
        if (kind := type(each)) in _PLAIN_OPTIONS:
            continue
        if kind in _PLAIN_TENSORS:
            dense = each.layout is strided and not each.is_nested
            if not (dense and each.is_cpu and each.dtype in DTYPES):
                return False
        elif hasattr(each, "__torch_function__") or kind is np.ndarray:
            return False
    return True


def to_array(tensor: Tensor) -> Array:
    """`Tensor.numpy` would refuse bfloat16, and leave the tensor's storage unable to grow.

    A lazily negated tensor is copied, so whatever writes to the array must copy it back.
    """
    return borrow(tensor.resolve_neg() if tensor.is_neg() else tensor, DTYPES[tensor.dtype])


def maybe_array(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else to_array(tensor)


def to_tensor(array: Array) -> Tensor:
    """Results stay in NumPy's memory, which has huge pages."""
    if array.dtype.kind == "V":
        return from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return from_numpy(array)


def recycled_like(tensors: list[Tensor]) -> tuple[Array, ...] | None:
    """Arrays for the tensors' gradients in torch's memory, or None where NumPy's will do.

    Windows gives NumPy new pages for each large array, whose faults take longer than a loss.
    """
    if tensors[0].nbytes < _FRESH_BYTES or not all(each.is_contiguous() for each in tensors):
        return None
    return tuple(to_array(torch.empty_like(each)) for each in tensors)


def follow_threads() -> None:
    """torch's count holds for the calling thread."""
    threads.use_here(get_num_threads())


class TorchProducts(MatrixProducts):
    """In a torch step, NumPy's BLAS would be a second pool of spinning threads."""

    adds_in_place = True

    def set(self, out: Array, a: Array, b: Array) -> None:
        torch.mm(to_tensor(a), to_tensor(b), out=to_tensor(out))

    def add(self, out: Array, a: Array, b: Array) -> None:
        to_tensor(out).addmm_(to_tensor(a), to_tensor(b))


TORCH_PRODUCTS = TorchProducts()
