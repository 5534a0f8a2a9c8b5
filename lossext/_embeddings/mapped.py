"""Arrays that are mapped from a checkpoint, whose checksums are checked only when they are copied.

Checking them at once would read the whole file. But a copy that is stored again gets a checksum of
its own, which would vouch for any damage.
"""

import mmap
import sys
import zlib
from typing import BinaryIO, Self

import numpy as np

from .._core.arrays import Array, DType, Shape
from .._kernels.arrays.memory import address_of

_MAP_NORESERVE = 0x4000  # Linux's, which the mmap module names from Python 3.13 on


class MappedFile(mmap.mmap):
    """Writes stay in memory, so a second map keeps showing the file's own bytes."""

    path: str
    original: mmap.mmap
    stored: dict[int, tuple[str, slice, int]]  # by address: an array's name, bytes and checksum

    def __new__(cls, file: BinaryIO) -> Self:
        if sys.platform == "linux":  # which would refuse the map if it had to reserve all of it
            self = super().__new__(cls, file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        else:
            self = super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_COPY)
        self.path, self.stored = file.name, {}
        self.original = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return self

    def array(self, name: str, shape: Shape, dtype: DType, offset: int, checksum: int) -> Array:
        array: Array = np.ndarray(shape, dtype, self, offset)
        if array.size:
            self.stored[address_of(array)] = name, slice(offset, offset + array.nbytes), checksum
        return array

    def check(self, array: Array) -> None:
        name, extent, checksum = self.stored[address_of(array)]
        is_whole = self.original.size() >= extent.stop  # reading past its end would be a SIGBUS
        if not is_whole or zlib.crc32(memoryview(self.original)[extent]) != checksum:
            raise ValueError(
                f"{name} is mapped from {self.path!r}, which is damaged: it fails its checksum"
            )


def check_undamaged(*arrays: Array) -> None:
    """Raises ValueError if one is, or is a view of, an array that is damaged in its file."""
    for array in arrays:
        while isinstance(array.base, np.ndarray):
            array = array.base
        if array.size and isinstance(array.base, MappedFile):
            array.base.check(array)
