"""Tensors as arrays and back, without copies, and operators that run on the kernels."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from ..._core.arrays import BFLOAT16_BITS, Array, DType
from ..._kernels.arrays.memory import borrow
from ..._kernels.runtime import threads

# A wheel has its own OpenMP runtime, whose workers would fight torch's for the cores. This copy of
# the loop is loaded after torch, and so binds to torch's runtime whichever was imported first.
threads.move_to(import_module("lossext._kernels.runtime.late.openmp").ADDRESS)

_NAMES = "float16 float32 float64 bool int8 int16 int32 int64 uint8 uint16 uint32 uint64"
DTYPES: dict[torch.dtype, DType] = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
DTYPES[torch.bfloat16] = BFLOAT16_BITS
# The last two stand for plain tensors while torch.compile traces.
_PLAIN = {Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor}


def kernels_take(argument: Any) -> bool:
    """False for what only torch can work on, or judge."""
    if type(argument) in _PLAIN:
        dense = argument.layout is torch.strided and not argument.is_nested
        return dense and argument.is_cpu and argument.dtype in DTYPES
    return not hasattr(argument, "__torch_function__") and type(argument) is not np.ndarray


def to_array(tensor: Tensor) -> Array:
    """`Tensor.numpy` would refuse bfloat16, and leave the tensor's storage unable to grow."""
    if not (address := tensor.data_ptr()):
        return np.zeros(tensor.shape, DTYPES[tensor.dtype])
    return borrow(tensor, address, tensor.shape, tensor.stride(), DTYPES[tensor.dtype])


def to_arrays(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [None if tensor is None else to_array(tensor) for tensor in tensors]


def to_tensor(array: Array) -> Tensor:
    """Results stay in NumPy's memory, which has huge pages."""
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def follow_threads() -> None:
    if threads.get_count() != (count := torch.get_num_threads()):
        threads.set_count(count)


# The types that torch raises for these faults, and the ones that lossext does.
class BadValue(RuntimeError, ValueError):
    pass


class BadIndex(RuntimeError, IndexError):
    pass


def operator(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """A torch operator, so that tracers and the profiler see the call. `fake` gives empty results
    of the right shape and layout. Derivatives come from `_autograd`."""

    def kernel(*arguments: Any) -> Any:
        follow_threads()
        try:
            return real(*arguments)
        except IndexError as error:
            raise BadIndex(error) from None
        except ValueError as error:
            raise BadValue(error) from None

    torch.library.define(f"lossext::{name}", schema, tags=[torch.Tag.needs_exact_strides])
    torch.library.impl(f"lossext::{name}", "cpu", kernel)
    torch.library.register_fake(f"lossext::{name}", fake)
    return getattr(torch.ops.lossext, name).default
