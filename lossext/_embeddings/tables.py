"""Many embedding tables, looked up in one call and trained in another."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from os import PathLike
from types import MappingProxyType, SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import ArrayLike, DTypeLike

from .._core.arrays import (
    FLOAT32,
    Array,
    DType,
    aligned_empty,
    as_array,
    check_apart,
    check_result_size,
    check_shape,
)
from .._core.checks import check_flag, check_integer
from .._kernels.embedding import lookup
from . import checkpoint, migrations
from .features import Features, Layout, Padding, by_name, naming
from .files import replacing
from .lookup import as_table
from .mapped import check_undamaged
from .maxima import PendingMaxima
from .optimizer import Optimizer, check_fusable, share_lock

MakeOptimizer = Callable[[Array], Optimizer]
MakeOptimizers = MakeOptimizer | Mapping[str, MakeOptimizer | None] | None
_PICKLE_VERSION = 2
_FIRST_VALUES = 0.05  # the bound on their size


class Tables:
    """Embedding tables that are looked up together and trained together.

    A feature is a named input that holds ids for each sample. Each table has a feature of its own
    name. `lookup` pools the rows of every feature into the columns of one array, and `step` takes
    that array's gradient and updates every table. The results have the same bits on any number of
    threads.

    Parameters
    ----------
    tables : mapping of str to (rows, width) or ndarray
        For each name, the shape of a new table, or a 2-D array to train in place.
    optimizer : callable, or mapping of str to callable, optional
        Called with each table, and returns its optimizer from `lossext.optim`. A table whose entry
        is None is frozen. Without any optimizer, the tables can only be looked up.
    shared : mapping of str to str, optional
        Further features, each with the name of the table that it reads.
    mode : {"sum", "mean", "max"}, or mapping of str to one of those
        How each feature pools a sample's rows. A shared feature that the mapping leaves out pools
        as its table does, and any other sums.
    padding_idx : int, or mapping of str to int, optional
        An id that stands for no id: it is skipped, and does not count in a mean. It may be any
        integer, and -1 is the id -1, not the last row. A shared feature that the mapping leaves out
        has its table's.
    dtype : dtype, or mapping of str to dtype
        The type of the new tables: float32, float64, float16 or bfloat16.
    seed : int
        A new row is uniform from -0.05 to 0.05. It depends only on this, on the table's name and
        on the row's number.

    Attributes
    ----------
    weights : mapping of str to ndarray
        The tables.
    optimizers : mapping of str to optimizer
        The optimizers of those that are not frozen, whose options may be set between steps.
    columns : mapping of str to slice
        Each feature's columns in the result of `lookup`: the tables in order, and then `shared`.

    Examples
    --------
    >>> shapes = {"user": (100, 8), "item": (50, 4)}
    >>> tables = lossext.Tables(shapes, optimizer=lossext.optim.Adagrad)
    >>> features = {"user": [7, 9], "item": [[1, 2], [2, 3]]}
    >>> pooled = tables.lookup(features)
    >>> tables.step(lossext.MSELoss().grad(pooled, 1), features)
    >>> print(pooled.shape, tables.columns["item"])
    (2, 12) slice(8, 12, None)
    """

    __slots__ = "__weakref__", "_layout", "_lock", "_maxima", "_optimizers", "_weights"

    def __init__(
        self,
        tables: Mapping[str, tuple[int, int] | Array],
        *,
        optimizer: MakeOptimizers = None,
        shared: Mapping[str, str] | None = None,
        mode: str | Mapping[str, str] = "sum",
        padding_idx: Padding = None,
        dtype: DTypeLike | Mapping[str, DTypeLike] = np.float32,
        seed: int = 0,
    ) -> None:
        shapes, dtypes = describe_tables(tables, dtype)
        widths = {name: shape[1] for name, shape in shapes.items()}
        layout = Layout(widths, {} if shared is None else shared, mode, padding_idx)
        weights: dict[str, Array] = {}
        for name, given in tables.items():
            if isinstance(given, np.ndarray):
                weights[name] = given
            else:
                weights[name] = aligned_empty(shapes[name], dtypes[name])
                fill_rows(weights[name], name, seed)
        self._use(checkpoint.Contents(weights, make_optimizers(optimizer, weights), layout))

    def _use(self, contents: checkpoint.Contents) -> None:
        layout = self._layout = contents.layout
        self._weights = _Weights(contents.weights, contents.optimizers)
        self._optimizers = {name: each for name, each in contents.optimizers.items() if each}
        self._lock = share_lock(list(self._optimizers.values()))
        trained = [k for k in layout.max_features if self._weights.optimizers[layout.table_of[k]]]
        self._maxima = PendingMaxima(trained) if trained else None

    @property
    def weights(self) -> Mapping[str, Array]:
        return self._weights

    @property
    def optimizers(self) -> Mapping[str, Optimizer]:
        return MappingProxyType(self._optimizers)

    @property
    def columns(self) -> Mapping[str, slice]:
        return MappingProxyType(self._layout.columns)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name!r} {table.shape}" for name, table in self.weights.items())
        return f"<Tables: {shapes}>"

    def lookup(self, features: Features, *, out: Array | None = None) -> Array:
        """Pool each sample's rows, for every feature.

        Parameters
        ----------
        features : mapping of str to ids
            Every feature's ids, in one of these forms: (batch,) for one id in each sample;
            (batch, n) for n of them; ``(ids, offsets)`` for 1-D ids that are cut where each
            sample starts; or ``(ids, offsets, weights)`` with a weight for each id, where
            `offsets` may be None. A list of arrays is read as such a tuple.
        out : ndarray, optional
            Receives the result and is returned.

        Returns
        -------
        ndarray of shape (batch, total width)
            float32, or float64 if any table is. A sample without ids gets zeros.
        """
        lookups = self._layout.check(features, self._weights.tables())
        pooled = self._layout.pool(lookups, out, self._maxima is not None)
        if self._maxima is not None:
            self._maxima.remember(lookups)
        return pooled

    def step(self, grad_output: ArrayLike, features: Features) -> None:
        """Take one step of every table's optimizer. After an error, no table has changed.

        Features that share a table add their gradients before its update. The gradient of a
        max feature goes to the rows that won in the latest lookup of the same ids.

        Parameters
        ----------
        grad_output : array of shape (batch, total width)
            The loss's gradient with respect to the result of `lookup`.
        features : mapping of str to ids
            What `lookup` was given.
        """
        if not self._optimizers:
            raise ValueError("these Tables were made without an optimizer, so they cannot step")
        with self._lock.lock:
            lookups = self._layout.check(features, self._weights.tables())
            shape = lookups[0].count, self._layout.width
            upstream = check_shape("grad_output", as_array("grad_output", grad_output), shape)
            with nullcontext() if self._maxima is None else self._maxima.recalled(lookups):
                self._layout.step(self._weights.optimizers, lookups, upstream)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the tables and their optimizers to one file, from which training resumes exactly.

        The file is replaced only once the new one is whole. A step in another thread waits until
        the arrays have been written.
        """
        with replacing(path) as file, self._lock.lock:
            checkpoint.write(file, self._contents())

    @classmethod
    def load(cls, path: str | PathLike[str], *, mmap: bool = False) -> Self:
        """Read what `save` wrote.

        With `mmap`, rows are read from the file when they are first used, so the tables may be
        larger than memory. The file never changes: a row that is trained stays in memory.
        """
        tables = cls.__new__(cls)
        tables._use(checkpoint.read(path, check_flag("mmap", mmap)))
        return tables

    def __getstate__(self) -> dict[str, object]:
        weights, optimizers, layout = self._contents()
        check_undamaged(*weights.values())
        stored = {"weights": weights, "optimizers": optimizers, **checkpoint.describe(layout)}
        return {"format_version": _PICKLE_VERSION, **stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format_version"] == 1:
            state = migrations.pickle_1_to_2(state)
        if (version := state["format_version"]) != _PICKLE_VERSION:
            raise ValueError(f"these Tables were stored in format {version}, of a later lossext")
        layout = checkpoint.layout_of(state["weights"], state)
        self._use(checkpoint.Contents(state["weights"], state["optimizers"], layout))

    def _contents(self) -> checkpoint.Contents:
        optimizers = dict(zip(self._weights, self._weights.optimizers, strict=True))
        return checkpoint.Contents(dict(self._weights), optimizers, self._layout)


class _Weights(Mapping[str, Array]):
    """The tables. An optimizer may move to a larger one, so it alone holds the one it trains."""

    def __init__(self, weights: dict[str, Array], optimizers: dict[str, Optimizer | None]) -> None:
        self.optimizers = [optimizers[name] for name in weights]
        self._holders: dict[str, Any] = {
            name: optimizers[name] or SimpleNamespace(weight=table)
            for name, table in weights.items()
        }

    def tables(self) -> list[Array]:
        return [holder.weight for holder in self._holders.values()]

    def __getitem__(self, name: str) -> Array:
        table: Array = self._holders[name].weight
        return table

    def __iter__(self) -> Iterator[str]:
        return iter(self._holders)

    def __len__(self) -> int:
        return len(self._holders)

    def __repr__(self) -> str:
        return repr(dict(self))


def describe_tables(
    tables: Mapping[str, tuple[int, int] | Array], dtype: DTypeLike | Mapping[str, DTypeLike]
) -> tuple[dict[str, tuple[int, int]], dict[str, DType]]:
    """Check the tables that are asked for, and find each one's shape and type."""
    if not isinstance(tables, Mapping) or not tables:
        raise TypeError("tables must map one or more names to shapes or arrays")
    asked: dict[str, Any] = by_name("dtype", dtype, dict.fromkeys(tables, FLOAT32))
    shapes, dtypes = {}, {}
    for name, given in tables.items():
        with naming("table", name):
            if not isinstance(name, str):
                raise TypeError("a name must be a string")
            if isinstance(given, np.ndarray):
                like, shapes[name] = given, as_table(given).shape
            elif isinstance(given, tuple | list) and len(given) == 2:
                rows, width = (
                    check_integer("rows", given[0], 0),
                    check_integer("width", given[1], 0),
                )
                like, shapes[name] = np.empty(0, asked[name]), check_result_size((rows, width))
            else:
                raise TypeError(f"it must be (rows, width) or a NumPy array, not {given!r:.60}")
            if checkpoint.type_name(like.dtype) not in checkpoint.TYPE_NAMES:
                raise TypeError(
                    f"its type must be one of {checkpoint.TYPE_NAMES}, not {like.dtype}"
                )
            dtypes[name] = like.dtype
    return shapes, dtypes


def fill_rows(rows: Array, name: str, seed: int, first: int = 0) -> None:
    """Give the rows of a table, from row `first` on, their first values."""
    words = f"{check_integer('seed', seed, 0, 2**64 - 1)} {name}".encode()
    key = int.from_bytes(hashlib.blake2b(words, digest_size=8).digest(), "little")
    lookup.fill_uniform(rows, _FIRST_VALUES, key, first)


def make_optimizers(
    optimizer: MakeOptimizers, weights: Mapping[str, Array]
) -> dict[str, Optimizer | None]:
    """A frozen table has None."""
    makers: dict[str, Any] = by_name("optimizer", optimizer, dict.fromkeys(weights, ...))
    for name, maker in makers.items():
        if maker is not None and not callable(maker):
            raise TypeError(
                f"table {name!r}: optimizer must be a function of the table, such as "
                "functools.partial(lossext.optim.SGD, lr=0.1), or None to freeze it, but it is "
                + ("missing" if maker is ... else repr(maker))
            )
        kind = getattr(maker, "func", maker)
        if isinstance(kind, type) and hasattr(kind, "add_param_group"):
            raise TypeError(
                f"table {name!r}: optimizer must come from lossext.optim, but "
                f"{kind.__module__}.{kind.__name__} is one for torch's parameters"
            )
    _check_apart(weights, {name for name, maker in makers.items() if maker is not None})
    optimizers: dict[str, Optimizer | None] = dict.fromkeys(weights)
    for name, table in weights.items():
        if makers[name] is not None:
            with naming("table", name):
                optimizers[name] = made = check_fusable("optimizer", makers[name](table))
                if made.weight is not table:
                    raise ValueError("its optimizer must train the array that it is called with")
    return optimizers


def _check_apart(weights: Mapping[str, Array], trained: set[str]) -> None:
    """In order of address, so that a table meets only those whose bounds overlap its own."""
    reaching: list[tuple[int, str]] = []
    for start, end, name in sorted((*byte_bounds(table), name) for name, table in weights.items()):
        reaching = [each for each in reaching if each[0] > start]
        others = [other for _, other in reaching if name in trained or other in trained]
        named = [(f"table {other!r}; use shared=", weights[other]) for other in others]
        check_apart(f"table {name!r}", weights[name], named)
        reaching.append((end, name))
