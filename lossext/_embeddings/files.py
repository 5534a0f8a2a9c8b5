"""Replacing a file whole, or not at all."""

import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the name and permissions of the old one once it is on the disk."""
    old = os.stat(path) if os.path.exists(path) else None
    if old is not None and not stat.S_ISREG(old.st_mode):
        code = errno.EISDIR if stat.S_ISDIR(old.st_mode) else errno.EINVAL
        raise OSError(code, "Only a regular file can be replaced", os.fspath(path))
    final = Path(path).resolve()
    new = _beside(final, "partial")
    try:
        opener = partial(os.open, mode=0o600 if old else 0o666)
        with open(new, "xb", buffering=4096, opener=opener) as file:  # arrays come in large pieces
            if old is not None:
                _copy_permissions(final, old, new)
            yield file
            file.flush()
            os.fsync(file.fileno())  # or a power cut could keep the name and lose the data
        _replace(new, final)
    except OSError as error:
        if error.filename is not None:  # a name of ours would mean nothing to the caller
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        new.unlink(missing_ok=True)
    _sync_folder(final.parent)


def _beside(path: Path, suffix: str) -> Path:
    """The name is cut, since it may already be as long as a name can be."""
    return path.with_name(f"{path.name[:32]}.{secrets.token_hex(4)}.{suffix}")


if sys.platform == "win32":
    import _winapi
    import msvcrt
    import time

    _SHARE_ALL = 7  # FILE_SHARE_READ, FILE_SHARE_WRITE and FILE_SHARE_DELETE
    _TRIES = 25

    def open_replaceable(path: str, flags: int) -> int:
        """An opener for reading, which lets the file be renamed while it is open or mapped."""
        access, existing = _winapi.GENERIC_READ, _winapi.OPEN_EXISTING
        for _ in range(_TRIES):
            with suppress(FileNotFoundError, PermissionError):  # as between `_replace`'s renames
                handle = _winapi.CreateFile(path, access, _SHARE_ALL, 0, existing, 0, 0)
                return msvcrt.open_osfhandle(handle, flags)
            time.sleep(0.01)
        return os.open(path, flags)  # for its error

    def _replace(new: Path, final: Path) -> None:
        """Windows cannot replace an open file, but can rename it and delete it later."""
        try:
            new.replace(final)
        except PermissionError:
            old = final.rename(_beside(final, "old"))
            try:
                new.rename(final)
            except BaseException:
                old.rename(final)
                raise
            with suppress(OSError):
                old.chmod(stat.S_IWRITE)
                os.close(os.open(old, os.O_RDONLY | os.O_TEMPORARY))

else:
    open_replaceable = os.open
    _replace = os.replace


def _copy_permissions(source: Path, status: os.stat_result, to: Path) -> None:
    """Where that is not allowed, the new file stays private to its owner."""
    with suppress(PermissionError):
        if hasattr(os, "chown"):
            os.chown(to, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
        shutil.copystat(source, to)


def _sync_folder(folder: Path) -> None:
    """Make a rename durable. Windows cannot open a folder, and some file systems refuse to."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise
