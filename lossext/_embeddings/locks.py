"""The lock that keeps a checkpoint from seeing half of a step."""

import os
import threading
from weakref import WeakSet


class StepLock:
    """A forked child gets a new `lock`, since the thread that held the old one is not there."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _ALL.add(self)


def _renew_all() -> None:
    for each in _ALL:
        each.lock = threading.RLock()


_ALL: WeakSet[StepLock] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
