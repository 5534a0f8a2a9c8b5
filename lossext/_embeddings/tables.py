"""Many embedding tables, looked up in one call and trained in another."""

import hashlib
from collections.abc import Callable, Mapping
from os import PathLike
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._core.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    aligned_empty,
    as_array,
    check_apart,
    check_out,
    check_result_size,
    check_shape,
    precision_of,
)
from .._core.checks import check_flag, check_integer
from .._core.elementwise import in_c_order
from .._kernels import BadElement
from .._kernels.embedding import fused, initial, pooling
from .._kernels.embedding.bags import Bags
from . import checkpoint
from .bags import check_before_writing
from .features import Features, Layout, by_name, naming
from .lookup import as_table
from .optimizer import Optimizer, check_fusable

MakeOptimizer = Callable[[Array], Optimizer]
_PICKLE_VERSION = 1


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
        Called with each table, and returns its optimizer from `lossext.optim`. Without it, the
        tables can only be looked up.
    shared : mapping of str to str, optional
        Further features, each with the name of the table that it reads.
    mode : {"sum", "mean", "max"}, or mapping of str to one of those
        How each feature pools a sample's rows. A shared feature that the mapping leaves out pools
        as its table does, and any other sums.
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
        Their optimizers, whose options may be set between steps.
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

    def __init__(
        self,
        tables: Mapping[str, tuple[int, int] | Array],
        *,
        optimizer: MakeOptimizer | Mapping[str, MakeOptimizer] | None = None,
        shared: Mapping[str, str] | None = None,
        mode: str | Mapping[str, str] = "sum",
        dtype: DTypeLike | Mapping[str, DTypeLike] = np.float32,
        seed: int = 0,
    ) -> None:
        shapes, dtypes = describe_tables(tables, dtype)
        self._layout = Layout(
            {name: shape[1] for name, shape in shapes.items()}, shared or {}, mode
        )
        weights: dict[str, Array] = {}
        for name, given in tables.items():
            if isinstance(given, np.ndarray):
                weights[name] = given
            else:
                weights[name] = aligned_empty(shapes[name], dtypes[name])
                fill_rows(weights[name], name, seed)
        self._use(weights, {} if optimizer is None else _make_optimizers(optimizer, weights))

    def _use(self, weights: dict[str, Array], optimizers: dict[str, Optimizer]) -> None:
        self._table_names, self._optimizers = tuple(weights), optimizers
        # An optimizer may move to a larger table, so it alone holds the one that it trains.
        self._untrained = [] if optimizers else list(weights.values())
        self._precisions = [precision_of(table) for table in weights.values()]
        self._dtype = FLOAT64 if FLOAT64 in self._precisions else FLOAT32

    def _tables(self) -> list[Array]:
        return self._untrained or [each._updater.table for each in self._optimizers.values()]

    @property
    def weights(self) -> Mapping[str, Array]:
        return MappingProxyType(dict(zip(self._table_names, self._tables(), strict=True)))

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
            `offsets` may be None.
        out : ndarray, optional
            Receives the result and is returned.

        Returns
        -------
        ndarray of shape (batch, total width)
            float32, or float64 if any table is. A sample without ids gets zeros.
        """
        return self._pool(self._check(features), out)

    def step(self, grad_output: ArrayLike, features: Features) -> None:
        """Take one step of every table's optimizer. After an error, no table has changed.

        Features that share a table add their gradients before its update.

        Parameters
        ----------
        grad_output : array of shape (batch, total width)
            The loss's gradient by the result of `lookup`.
        features : mapping of str to ids
            What `lookup` was given.
        """
        lookups = self._check(features)
        shape = lookups[0].count, self._layout.width
        self._step(lookups, check_shape("grad_output", as_array("grad_output", grad_output), shape))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the tables and their optimizers to one file, from which training resumes exactly.

        The file is replaced only once the new one is whole.
        """
        checkpoint.write(path, self._contents())

    @classmethod
    def load(cls, path: str | PathLike[str], *, mmap: bool = False) -> Self:
        """Read what `save` wrote.

        With `mmap`, rows are read from the file when they are first used, so the tables may be
        larger than memory. The file never changes: a row that is trained stays in memory.
        """
        tables = cls.__new__(cls)
        tables._restore(checkpoint.read(path, check_flag("mmap", mmap)))
        return tables

    def __getstate__(self) -> dict[str, object]:
        return {"format_version": _PICKLE_VERSION, **self._contents()._asdict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("format_version")) != _PICKLE_VERSION:
            raise ValueError(f"these Tables were stored in format {version}, of a later lossext")
        self._restore(checkpoint.Contents(**state))

    def _contents(self) -> checkpoint.Contents:
        layout = self._layout
        return checkpoint.Contents(
            dict(self.weights), self._optimizers, layout.shared, layout.modes
        )

    def _restore(self, stored: checkpoint.Contents) -> None:
        widths = {name: table.shape[1] for name, table in stored.weights.items()}
        self._layout = Layout(widths, stored.shared, stored.modes)
        self._use(stored.weights, stored.optimizers)

    # ---- the steps that lossext.torch shares

    def _check(self, features: Features) -> list[Bags]:
        return self._layout.check(features, self._tables())

    def _pool(self, lookups: list[Bags], out: Array | None = None) -> Array:
        shape = check_result_size((lookups[0].count, self._layout.width))
        if out is None:
            pooled = out = aligned_empty(shape, self._dtype)
        else:
            pooled = check_out(out, shape, self._dtype)
            if not pooling.is_safe_to_fill(lookups, pooled):
                for name, bags in zip(self._layout.names, lookups, strict=True):
                    with naming("feature", name):
                        check_before_writing(bags, pooled)
        try:
            pooling.pool(lookups, pooled)
        except BadElement as bad:
            raise self._layout.id_error(lookups, bad) from None
        return out

    def _step(self, lookups: list[Bags], upstream: Array) -> None:
        """`lookups` are those of one or more batches, whose samples `upstream` has in order."""
        if not self._optimizers:
            raise ValueError("these Tables were made without an optimizer, so they cannot step")
        if pooling.reads_memory_of(lookups, upstream):
            for name, table in self.weights.items():
                check_apart(f"table {name!r}", table, [("grad_output", upstream)])
        converted = {each: in_c_order(upstream, each) for each in set(self._precisions)}
        upstreams = [converted[precision] for precision in self._precisions]
        updaters = [optimizer._updater for optimizer in self._optimizers.values()]
        try:
            fused.step(updaters, self._layout.table_of, lookups, upstreams)
        except BadElement as bad:
            raise self._layout.id_error(lookups, bad) from None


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
    initial.fill(rows, key, first)


def _make_optimizers(
    optimizer: MakeOptimizer | Mapping[str, MakeOptimizer], weights: dict[str, Array]
) -> dict[str, Optimizer]:
    makers: dict[str, Any] = by_name("optimizer", optimizer, dict.fromkeys(weights))
    optimizers: dict[str, Optimizer] = {}
    for name, table in weights.items():
        with naming("table", name):
            if not callable(makers[name]):
                raise TypeError(
                    "optimizer must be a function of the table, such as "
                    f"functools.partial(lossext.optim.SGD, lr=0.1), not {makers[name]!r}"
                )
            others = [(f"table {other!r}; use shared=", weights[other]) for other in optimizers]
            check_apart("it", table, others)
            optimizers[name] = check_fusable("optimizer", makers[name](table))
            if optimizers[name].weight is not table:
                raise ValueError("its optimizer must train the array that it is called with")
    return optimizers
