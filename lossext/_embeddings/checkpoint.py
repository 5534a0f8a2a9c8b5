"""The file that `Tables.save` writes. docs/tables.md describes the format."""

import json
import math
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .. import optim
from .._core.arrays import BFLOAT16_BITS, Array, DType, aligned_empty
from .._core.checks import check_choice, check_integer
from . import migrations
from . import optimizer as rules
from .features import Layout, naming
from .files import open_replaceable
from .mapped import MappedFile, check_undamaged

TYPE_NAMES = "float32", "float64", "float16", "bfloat16"
_MAGIC = b"lossext\0"
_FORMAT_VERSION = 2
# The magic, the version; the header's checksum, offset and length.
_PREFIX = struct.Struct("<8sIIQQ")
_ALIGNMENT = 64
_PIECE = 1 << 16  # bytes that are copied and written at a time

Json = dict[str, Any]


class Contents(NamedTuple):
    weights: dict[str, Array]
    optimizers: dict[str, rules.Optimizer | None]
    layout: Layout


def type_name(dtype: DType) -> str:
    return "bfloat16" if dtype == BFLOAT16_BITS else dtype.name


def describe(layout: Layout) -> Json:
    return {"shared": layout.shared, "modes": layout.modes, "padding": layout.paddings}


def layout_of(weights: Mapping[str, Array], stored: Json) -> Layout:
    widths = {name: table.shape[1] for name, table in weights.items()}
    layout = Layout(widths, stored["shared"], stored["modes"], stored["padding"])
    for key, value in describe(layout).items():
        if stored[key] != value:
            raise ValueError(f"its {key} must have an entry for each feature")
    return layout


def write(file: BinaryIO, contents: Contents) -> None:
    """What `read` would refuse is an error here."""
    file.write(bytes(_PREFIX.size))
    tables = []
    for name, table in contents.weights.items():
        with naming("table", name):
            if table.ndim != 2 or type_name(table.dtype) not in TYPE_NAMES:
                raise ValueError(f"it has changed to the shape {table.shape} of {table.dtype}")
            entry: Json = {"name": name, "weight": _write_array(file, table)}
            if optimizer := contents.optimizers[name]:
                entry["optimizer"] = rules.describe(optimizer) | {"shape": table.shape}
                entry["state"] = {k: _write_array(file, a) for k, a in optimizer.state.items()}
                rules.check_storable(optimizer)
        tables.append(entry)
    header = json.dumps({"tables": tables, **describe(contents.layout)}).encode()
    prefix = _PREFIX.pack(_MAGIC, _FORMAT_VERSION, zlib.crc32(header), file.tell(), len(header))
    file.write(header)
    file.seek(0)
    file.write(prefix)


def _write_array(file: BinaryIO, array: Array) -> Json:
    check_undamaged(array)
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
    """Its bytes in C order. They are copies, so the checksum is of what is written, whoever writes
    to the array meanwhile."""
    rows = max(1, _PIECE // max(array[:1].nbytes, 1))
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    buffer = np.empty(array[:rows].shape, dtype)
    for start in range(0, len(array) if array.size else 0, rows):
        piece = buffer[: len(array) - start]
        piece[...] = array[start : start + rows]
        yield _bytes_of(piece)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def read(path: str | PathLike[str], mapped: bool) -> Contents:
    with open(path, "rb", buffering=4096, opener=open_replaceable) as file:
        try:
            return _Reader(file, mapped).contents()
        except (
            LookupError,
            TypeError,
            ValueError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            reason = f"its header lacks {error}" if isinstance(error, KeyError) else str(error)
    # Raised here, it does not keep the map alive, which on Windows would lock the file.
    raise ValueError(f"cannot load tables from {os.fspath(path)!r}: {reason}")


class _Reader:
    def __init__(self, file: BinaryIO, mapped: bool) -> None:
        prefix = file.read(_PREFIX.size)
        if not prefix.startswith(_MAGIC) or len(prefix) < _PREFIX.size:
            raise ValueError("it is truncated, or was not written by Tables.save")
        _, version, checksum, self.end, length = _PREFIX.unpack(prefix)
        if not 1 <= version <= _FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}; this lossext reads 1 to {_FORMAT_VERSION}"
            )
        if (size := file.seek(0, os.SEEK_END)) != self.end + length:
            fault = "truncated" if size < self.end + length else "damaged"
            raise ValueError(f"it is {fault}: it has {size} bytes, not {self.end + length}")
        file.seek(self.end)
        if zlib.crc32(header := file.read(length)) != checksum:
            raise ValueError("it is damaged: its header fails its checksum")
        self.file, self.header = file, json.loads(header)
        if version == 1:
            self.header = migrations.header_1_to_2(self.header)
        self.mapped = MappedFile(file) if mapped else None
        self.used = _PREFIX.size

    def contents(self) -> Contents:
        weights: dict[str, Array] = {}
        optimizers: dict[str, rules.Optimizer | None] = {}
        for entry in self.header["tables"]:
            name = entry["name"]
            if not isinstance(name, str) or name in weights:
                raise ValueError(f"its tables must have distinct names, but one is {name!r:.60}")
            weights[name] = table = self.array(f"table {name!r}", entry["weight"])
            if table.ndim != 2:
                raise ValueError(f"table {name!r} must be 2-D, not of shape {table.shape}")
            is_trained = "optimizer" in entry or "state" in entry
            optimizers[name] = self.optimizer(entry, table) if is_trained else None
        if not weights:
            raise ValueError("it holds no table")
        return Contents(weights, optimizers, layout_of(weights, self.header))

    def optimizer(self, entry: Json, table: Array) -> rules.Optimizer:
        state = {
            key: self.array(f"{key} of table {entry['name']!r}", each)
            for key, each in entry["state"].items()
        }
        if self.mapped is None:
            for key, array in state.items():
                rules.check_stored_values(key, array)
        rule = check_choice("optimizer", entry["optimizer"]["optimizer"], tuple(optim.__all__))
        return rules.restore(getattr(optim, rule), table, entry["optimizer"] | state)

    def array(self, name: str, entry: Json) -> Array:
        """The arrays lie in the header's order, so no two can share memory."""
        dtype = _dtype(check_choice("dtype", entry["dtype"], TYPE_NAMES))
        shape = tuple(check_integer("shape", length, 0) for length in entry["shape"])
        offset, checksum = (check_integer(key, entry[key]) for key in ("offset", "crc32"))
        end = offset + math.prod(shape) * dtype.itemsize
        if offset % _ALIGNMENT or offset < self.used or end > self.end:
            raise ValueError(f"{name}, of shape {shape}, does not fit its place in the file")
        self.used = end
        if self.mapped is not None:
            return self.mapped.array(name, shape, dtype, offset, checksum)
        array = aligned_empty(shape, dtype)
        self.file.seek(offset)
        self.file.readinto(_bytes_of(array))  # type: ignore[attr-defined]
        if zlib.crc32(_bytes_of(array)) != checksum:
            raise ValueError(f"it is damaged: {name} fails its checksum")
        return array


def _dtype(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes

        bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(name)
