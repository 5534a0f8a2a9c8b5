"""The file that `Tables.save` writes. docs/tables.md describes the format."""

import json
import math
import mmap
import os
import secrets
import struct
import sys
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .. import optim
from .._core.arrays import BFLOAT16_BITS, Array, DType, aligned_empty
from .._core.checks import check_choice, check_integer
from .optimizer import Optimizer, check_stored_values

TYPE_NAMES = "float32", "float64", "float16", "bfloat16"
_MAGIC = b"lossext\0"
_FORMAT_VERSION = 1
# The magic, the version; the header's checksum, offset and length.
_PREFIX = struct.Struct("<8sIIQQ")
_ALIGNMENT = 64
_PIECE = 1 << 24  # bytes that are converted and written at a time
_MAP_NORESERVE = 0x4000  # Linux's, which the mmap module names from Python 3.13 on

Json = dict[str, Any]


class Contents(NamedTuple):
    weights: dict[str, Array]
    optimizers: dict[str, Optimizer]  # for every table, or for none
    shared: dict[str, str]
    modes: dict[str, str]


def type_name(dtype: DType) -> str:
    return "bfloat16" if dtype == BFLOAT16_BITS else dtype.name


def write(path: str | PathLike[str], contents: Contents) -> None:
    final = Path(path).resolve()
    partial = final.with_name(f"{final.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            _write_contents(file, contents)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep the name and lose the data
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def _write_contents(file: BinaryIO, contents: Contents) -> None:
    file.write(bytes(_PREFIX.size))
    tables = []
    for name, table in contents.weights.items():
        entry: Json = {"name": name, "weight": _write_array(file, table)}
        if optimizer := contents.optimizers.get(name):
            entry["optimizer"] = optimizer._description() | {"shape": table.shape}
            entry["state"] = {
                key: _write_array(file, each) for key, each in optimizer._state.items()
            }
        tables.append(entry)
    header = json.dumps(
        {"tables": tables, "shared": contents.shared, "modes": contents.modes}
    ).encode()
    prefix = _PREFIX.pack(_MAGIC, _FORMAT_VERSION, zlib.crc32(header), file.tell(), len(header))
    file.write(header)
    file.seek(0)
    file.write(prefix)


def _write_array(file: BinaryIO, array: Array) -> Json:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    offset, checksum = file.tell(), 0
    for piece in _pieces(array):
        file.write(piece)
        checksum = zlib.crc32(piece, checksum)
    return {
        "dtype": type_name(array.dtype),
        "shape": array.shape,
        "offset": offset,
        "crc32": checksum,
    }


def _pieces(array: Array) -> Iterator[memoryview]:
    """Its bytes in C order, without a copy of the whole."""
    rows = max(1, _PIECE // max(array[:1].nbytes, 1))
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    for start in range(0, len(array), rows):
        yield _bytes_of(np.ascontiguousarray(array[start : start + rows], dtype))


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def read(path: str | PathLike[str], mapped: bool) -> Contents:
    with open(path, "rb") as file:
        try:
            return _Reader(file, mapped).contents()
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            reason = f"its header lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot load tables from {os.fspath(path)!r}: {reason}") from None


class _Reader:
    def __init__(self, file: BinaryIO, mapped: bool) -> None:
        prefix = file.read(_PREFIX.size)
        if not prefix.startswith(_MAGIC) or len(prefix) < _PREFIX.size:
            raise ValueError("it is truncated, or was not written by Tables.save")
        _, version, checksum, self.end, length = _PREFIX.unpack(prefix)
        if version != _FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}; this lossext reads {_FORMAT_VERSION}"
            )
        if (size := file.seek(0, os.SEEK_END)) != self.end + length:
            fault = "truncated" if size < self.end + length else "damaged"
            raise ValueError(f"it is {fault}: it has {size} bytes, not {self.end + length}")
        file.seek(self.end)
        if zlib.crc32(header := file.read(length)) != checksum:
            raise ValueError("it is damaged: its header fails its checksum")
        self.file, self.header = file, json.loads(header)
        self.memory = _map_privately(file) if mapped else None

    def contents(self) -> Contents:
        weights, optimizers = {}, {}
        for entry in self.header["tables"]:
            name = entry["name"]
            weights[name] = self.array(f"table {name!r}", entry["weight"])
            if "optimizer" in entry:
                optimizers[name] = self.optimizer(entry, weights[name])
        if len(optimizers) not in (0, len(weights)) or {w.ndim for w in weights.values()} != {2}:
            raise ValueError("its tables must be 2-D, and all or none must have optimizers")
        return Contents(weights, optimizers, self.header["shared"], self.header["modes"])

    def optimizer(self, entry: Json, table: Array) -> Optimizer:
        state = {
            key: self.array(f"{key} of table {entry['name']!r}", each)
            for key, each in entry["state"].items()
        }
        if self.memory is None:
            for key, array in state.items():
                check_stored_values(key, array)
        rule = check_choice("optimizer", entry["optimizer"]["optimizer"], tuple(optim.__all__))
        kind: type[Optimizer] = getattr(optim, rule)
        return kind._around(table, entry["optimizer"] | state)

    def array(self, name: str, entry: Json) -> Array:
        dtype = _dtype(check_choice("dtype", entry["dtype"], TYPE_NAMES))
        shape = tuple(check_integer("shape", length, 0) for length in entry["shape"])
        offset = check_integer("offset", entry["offset"], _PREFIX.size)
        if offset % _ALIGNMENT or offset + math.prod(shape) * dtype.itemsize > self.end:
            raise ValueError(f"{name}, of shape {shape}, does not fit its place in the file")
        if self.memory is not None:
            return np.ndarray(shape, dtype, self.memory, offset)
        array = aligned_empty(shape, dtype)
        self.file.seek(offset)
        self.file.readinto(_bytes_of(array))  # type: ignore[attr-defined]
        if zlib.crc32(_bytes_of(array)) != entry["crc32"]:
            raise ValueError(f"it is damaged: {name} fails its checksum")
        return array


def _dtype(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)


def _map_privately(file: BinaryIO) -> mmap.mmap:
    """Writes stay in memory. Linux would refuse such a map if it had to reserve all of it."""
    if sys.platform == "linux":
        return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
