"""Taking in the user's arrays, and allocating or checking the ones that receive results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._kernels.arrays.intake import MOST_ELEMENTS, is_readable
from .._kernels.arrays.intake import broadcasts_to as broadcasts_to
from .._kernels.arrays.intake import float_type as float_type
from .._kernels.arrays.intake import largest as largest
from .._kernels.arrays.intake import precision_of as precision_of
from .._kernels.arrays.memory import address_of

Array = NDArray[Any]
DType = np.dtype[Any]
Scalar = np.floating
Shape = tuple[int, ...]
Arrays = tuple[Array, ...]
# An array or None for each of a loss's arrays. Nones at the end may be left out.
Slots = tuple[Array | None, ...]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
# How lossext.torch holds bfloat16 without ml_dtypes. Only the kernels can read it.
BFLOAT16_BITS: DType = np.dtype([("bfloat16", "V2")])
_CACHE_LINE = 64
_MOST_WORK = 100_000  # deciding whether strided arrays overlap can take for ever


class Shaped(Protocol):
    """An array, or a tensor."""

    @property
    def shape(self) -> Shape: ...


def as_array(name: str, value: object) -> Array:
    """An array that the kernels can read. An ndarray of numbers is never copied."""
    if is_readable(value):
        return value
    array = value if type(value) is np.ndarray else _from_other(name, value)
    if math.prod(filter(None, array.shape)) > MOST_ELEMENTS:
        raise ValueError(f"{name} has shape {array.shape}, past the limit of 2**40 elements")
    if array.dtype.kind in "fiub" and array.dtype.isbuiltin != 2:
        return array
    if array.dtype.name == "bfloat16" or array.dtype == BFLOAT16_BITS:
        return array
    if np.can_cast(array.dtype, FLOAT32):  # the narrower types of ml_dtypes
        return array.astype(FLOAT32)
    raise TypeError(f"{name} must hold real numbers, not {array.dtype}")


def as_indices(name: str, value: object) -> Array:
    array = as_array(name, value)
    if array.dtype.kind == "b":
        raise TypeError(f"{name} must hold whole numbers, not a boolean mask")
    return array


def _from_other(name: str, value: object) -> Array:
    if _holds_masked_array(value):
        raise TypeError(
            f"{name} is or holds a masked array, whose mask would be lost; "
            "pass its data, and give a loss ~mask as sample_weight"
        )
    if hasattr(type(value), "toarray"):
        raise TypeError(
            f"{name} must be dense, not a sparse {type(value).__name__}; use .toarray()"
        )
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype != object:
        return array
    if hasattr(value, "to_numpy") and hasattr(value, "dtypes"):
        return _from_pandas(value, array)
    return np.from_dlpack(value) if hasattr(value, "__dlpack__") and not array.ndim else array


def _holds_masked_array(value: object, depth: int = 64) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray)
    nested = any(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, value)))
    return nested and depth > 0 and any(_holds_masked_array(each, depth - 1) for each in value)


def _from_pandas(frame: Any, objects: Array) -> Array:
    """pandas turns nullable or mixed columns of numbers into objects."""
    columns = frame.dtypes if objects.ndim == 2 else [frame.dtypes]
    kinds = {getattr(column, "kind", "O") for column in columns}
    if not kinds <= set("fiub"):
        return objects
    if "f" in kinds or frame.isna().to_numpy().any():
        return np.asarray(frame.to_numpy(dtype=FLOAT64, na_value=np.nan))
    # float64 would merge ids above 2**53.
    return objects.astype(np.uint64 if objects.max(initial=0) >= 2**63 else np.int64)


def empty_in_order(
    shape: Shape,
    order: list[int],
    dtype: DType,
    allocate: Callable[[list[int], DType], Array] = np.empty,
) -> Array:
    """`order` lists the axes from the slowest."""
    array: Array = allocate([shape[axis] for axis in order], dtype)
    return array.transpose([order.index(axis) for axis in range(len(shape))])


def aligned_empty(shape: Shape, dtype: DType) -> Array:
    return _on_cache_line(np.empty, shape, dtype)


def _on_cache_line(allocate: Callable[[int, type], Array], shape: Shape, dtype: DType) -> Array:
    memory = allocate(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -address_of(memory) % _CACHE_LINE)


def aligned_zeros(shape: Shape, dtype: DTypeLike = np.float32) -> Array:
    """Like `numpy.zeros`, but starting on a cache line, which makes an embedding table faster.

    NumPy aligns to 16 bytes, so that a row of 64 float32 lies on five lines instead of four.

    Parameters
    ----------
    shape : tuple of int
        Of the array.
    dtype : dtype
        A type of real numbers.

    Examples
    --------
    >>> table = lossext.aligned_zeros((1000, 64))
    >>> print(table.dtype, table.ctypes.data % 64)
    float32 0
    """
    as_array("dtype", np.zeros((), dtype))
    return _on_cache_line(np.zeros, np.broadcast_shapes(shape), np.dtype(dtype))


class TooBig(ValueError, MemoryError):
    """NumPy raises one or the other for such a result, by its size."""


def check_result_size(shape: Shape) -> Shape:
    if math.prod(shape) > MOST_ELEMENTS:
        raise TooBig(f"a result of shape {shape} is too big, past the limit of 2**40 elements")
    return shape


def check_shape(name: str, array: Array, shape: Shape) -> Array:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def element(name: str, array: Array, index: Shape) -> tuple[Scalar, str]:
    """The value at an index into the broadcast shape, and its position in words."""
    own = tuple(
        min(at, length - 1)
        for at, length in zip(index[len(index) - array.ndim :], array.shape, strict=True)
    )
    value = array[own]
    if array.dtype == BFLOAT16_BITS:
        value = (np.frombuffer(value, np.uint16).astype(np.uint32) << 16).view(FLOAT32)[0]
    return value, f"{name}[{', '.join(map(str, own)) or '()'}]"


def index_error(noun: str, name: str, array: Array, index: Shape, limit: str) -> Exception:
    """The error for a label or index that a kernel refused."""
    value, position = element(name, array, index)
    if not float(value).is_integer():
        return ValueError(f"{name} must hold whole numbers, but {position} is {value}")
    return IndexError(f"{noun} {int(value)} is out of bounds for {limit}, at {position}")


def check_writable(name: str, value: object) -> Array:
    """An array that will be written in place, as a plain ndarray."""
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{name} is written in place, so it must be a NumPy array")
    if not value.flags.writeable:
        raise ValueError(f"{name} is read-only, but is written in place")
    if not value.flags.forc:
        reach = value.itemsize
        for step, length in sorted(zip(map(abs, value.strides), value.shape, strict=True)):
            if length > 1 and step < reach:
                raise ValueError(f"{name} is written in place, but its elements overlap")
            reach += step * (length - 1)
    return value if type(value) is np.ndarray else _from_other(name, value)


def check_apart(name: str, written: Array, others: Iterable[tuple[str, Array | None]]) -> None:
    for other_name, other in others:
        try:
            shared = other is not None and np.shares_memory(written, other, _MOST_WORK)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            shared = True
        if shared:
            raise ValueError(f"{name} is written in place, but overlaps {other_name}")


def check_out(out: object, shape: Shape, dtype: DType) -> Array:
    array = check_shape("out", check_writable("out", out), shape)
    if array.dtype != dtype:
        raise ValueError(f"out must have type {dtype}, not {array.dtype}")
    return array


def same_elements(a: Array, b: Array) -> bool:
    """Whether the two are views of the same memory in the same way."""
    return a.ctypes.data == b.ctypes.data and (a.strides, a.dtype) == (b.strides, b.dtype)
