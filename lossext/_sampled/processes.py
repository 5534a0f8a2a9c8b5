"""Telling apart the threads and processes that draw from one sampler, or from copies of it."""

import os
import sys
import threading
from contextlib import AbstractContextManager

_lock = threading.RLock()
_lineage: tuple[int, ...] = ()  # which child of its parent this process is, and so on upwards
_children = 0


def lock() -> AbstractContextManager[bool]:
    return _lock


def identity() -> tuple[int, ...]:
    """Numbers that differ between a process and its workers, and repeat when a program does.

    A `DataLoader` starts its workers afresh for each epoch, with new seeds from torch's generator.
    """
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    if worker_info and (worker := worker_info()):
        return 0, worker.seed
    return _lineage


def _before_fork() -> None:
    global _children
    _children += 1


def _in_child() -> None:
    global _lock, _lineage, _children
    _lock, _lineage, _children = threading.RLock(), (*_lineage, _children), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
