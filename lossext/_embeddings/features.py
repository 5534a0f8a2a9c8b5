"""The features of a set of tables: which table each reads, and where its columns lie."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    check_apart,
    check_out,
    check_result_size,
    precision_of,
)
from .._core.checks import check_choice, check_integer
from .._kernels import BadElement
from .._kernels.embedding import backward, pooling
from .._kernels.embedding.bags import Bags, append_features, check_ids, first_other_count, may_read
from .bags import (
    MODES,
    as_bag_arrays,
    bag_error,
    check_apart_from,
    check_mean_weights,
    find_winners,
)
from .optimizer import Optimizer, updaters_of
from .sparse import SparseRows, as_sparse_rows

_T = TypeVar("_T")
# Ids; or ids and offsets; or ids, offsets and weights.
Feature = ArrayLike | Sequence[ArrayLike | None]
Features = Mapping[str, Feature]
Padding = int | Mapping[str, int | None] | None
_ABOUT_LISTS = (
    "a tuple, or a list of arrays, must be (ids, offsets) or (ids, offsets, weights); stack the "
    "rows of 2-D ids into one array, and give a DataLoader each sample's ids as an array, since "
    "it turns lists into a list of columns"
)


def by_name(option: str, given: _T | Mapping[str, _T], defaults: Mapping[str, _T]) -> dict[str, _T]:
    """An option that has one value for all the names, or one for each."""
    if not isinstance(given, Mapping):
        return dict.fromkeys(defaults, given)
    for name in given:
        if name not in defaults:
            raise ValueError(f"{option} names {name!r}, which is none of {list(defaults)}")
    return {**defaults, **given}


@contextmanager
def naming(kind: str, name: str) -> Iterator[None]:
    """Say which feature or table an error is about."""
    try:
        yield
    except (IndexError, TypeError, ValueError) as error:
        raise type(error)(f"{kind} {name!r}: {error}") from None


class Layout:
    """Each table is a feature of its own name, and the `shared` features follow.

    A batch's `lookups` are a Bags for each feature, in that order. The backward passes take those
    of one or more batches, end to end, with an `upstream` that has all their samples.
    """

    def __init__(
        self,
        widths: Mapping[str, int],
        shared: Mapping[str, str],
        mode: str | Mapping[str, str],
        padding_idx: Padding = None,
    ) -> None:
        if not isinstance(shared, Mapping):
            raise TypeError(f"shared must map features to tables, not be {shared!r:.60}")
        for feature, table in shared.items():
            if not isinstance(feature, str) or feature in widths:
                raise ValueError(f"shared must name new features, by strings, not {feature!r}")
            if not isinstance(table, str) or table not in widths:
                raise ValueError(
                    f"shared[{feature!r}] is {table!r}, but the tables are {list(widths)}"
                )
        self.shared = dict(shared)
        reads = {name: name for name in widths} | self.shared
        index_of = {name: index for index, name in enumerate(widths)}
        self.names = tuple(reads)
        self.table_of = tuple(index_of[table] for table in reads.values())
        self.modes = {
            name: check_choice("mode", each, tuple(MODES))
            for name, each in _by_feature("mode", mode, "sum", reads).items()
        }
        self.paddings = {
            name: None if each is None else check_integer("padding_idx", each)
            for name, each in _by_feature("padding_idx", padding_idx, None, reads).items()
        }
        edges = [0, *accumulate(widths[table] for table in reads.values())]
        self.columns = {name: slice(*edges[k : k + 2]) for k, name in enumerate(reads)}
        self.width = edges[-1]
        modes = self.modes.values()
        self.max_features = [k for k, each in enumerate(modes) if each == "max"]
        self._mean_features = [k for k, each in enumerate(modes) if each == "mean"]
        self._options = tuple(MODES[each] for each in modes), tuple(self.paddings.values())

    def check(self, features: Features, tables: list[Array]) -> list[Bags]:
        """One batch's lookups. The kernels check the ids' values."""
        if type(features) is not dict or features.keys() != self.columns.keys():
            self.check_names(features)
        read = [tables[index] for index in self.table_of] if self.shared else tables
        lookups: list[Bags] = []
        try:
            append_features(lookups, features, self.names, read, *self._options, _as_arrays)
        except (IndexError, TypeError, ValueError) as error:
            with naming("feature", name := self.names[len(lookups)]):
                if _is_list_of_arrays(features[name]) and _ABOUT_LISTS not in str(error):
                    raise type(error)(f"{error}; {_ABOUT_LISTS}") from None
                raise
        if k := first_other_count(lookups):
            raise ValueError(
                f"feature {self.names[k]!r} has {lookups[k].count} samples, "
                f"but feature {self.names[0]!r} has {lookups[0].count}"
            )
        for k in self._mean_features:
            if lookups[k].weights is not None:
                with naming("feature", self.names[k]):
                    check_mean_weights(lookups[k])
        return lookups

    def check_names(self, features: Mapping[str, object]) -> None:
        if not hasattr(features, "keys"):  # a data frame will do
            raise TypeError(f"features must map names to ids, not be a {type(features).__name__}")
        for name in self.names:
            if name not in features:
                raise ValueError(f"feature {name!r} is missing")
        for name in features:
            if name not in self.columns:
                raise ValueError(f"feature {name!r} is none of {list(self.names)}")

    def pool(self, lookups: list[Bags], out: Array | None = None, remember: bool = False) -> Array:
        """With `remember`, max bags keep their winners, so a later step reads no table's values."""
        shape, given = check_result_size((lookups[0].count, self.width)), None
        dtype = FLOAT64 if pooling.any_in_float64(lookups) else FLOAT32
        try:
            if out is not None:
                given = check_out(out, shape, dtype)
                if may_read(lookups, given):
                    for name, bags in zip(self.names, lookups, strict=True):
                        with naming("feature", name):
                            check_apart_from(bags, given)
                check_ids(lookups)  # so that an error leaves `out` alone
            pooled = pooling.pool(lookups, given, dtype, remember)
        except BadElement as bad:
            raise self.id_error(lookups, bad) from None
        if pooled.shape != shape:
            raise ValueError("a table has changed its shape; use its optimizer's grow")
        return pooled if out is None else out

    def step(
        self, optimizers: Sequence[Optimizer | None], lookups: list[Bags], upstream: Array
    ) -> None:
        """Step each table whose optimizer is not None. After an error, none has changed."""
        if may_read(lookups, upstream):
            for name, optimizer in zip(self.names, optimizers, strict=False):
                if optimizer is not None:
                    check_apart(f"table {name!r}", optimizer.weight, [("grad_output", upstream)])
        try:
            self._find_winners(optimizers, lookups)
            backward.step(updaters_of(optimizers), self.table_of, lookups, upstream)
        except BadElement as bad:
            raise self.id_error(lookups, bad) from None

    def gradients(
        self, wanted: Sequence[bool], lookups: list[Bags], upstream: Array
    ) -> list[SparseRows | None]:
        """Each wanted table's gradient, in the precision that the table is computed in."""
        tables = [bags.table for bags in lookups[: len(wanted)]]
        dtypes = [precision_of(table) if wanted[k] else None for k, table in enumerate(tables)]
        in_float64 = [dtype is FLOAT64 for dtype in dtypes]
        try:
            self._find_winners(dtypes, lookups)
            found = backward.gradients(dtypes, in_float64, self.table_of, lookups, upstream, False)
        except BadElement as bad:
            raise self.id_error(lookups, bad) from None
        return [
            None if each is None else as_sparse_rows(*each, len(table))
            for each, table in zip(found, tables, strict=True)
        ]

    def _find_winners(self, by_table: Sequence[object | None], lookups: list[Bags]) -> None:
        """For the max features of the tables whose entry is not None."""
        for feature in self.max_features:
            if by_table[self.table_of[feature]] is not None:
                for k in range(feature, len(lookups), len(self.names)):
                    try:
                        find_winners(lookups[k])
                    except BadElement as bad:
                        raise BadElement(k, bad.index) from None

    def id_error(self, lookups: list[Bags], bad: BadElement) -> Exception:
        error = bag_error(lookups[bad.array], bad)
        return type(error)(f"feature {self.names[bad.array % len(self.names)]!r}: {error}")


def _by_feature(option: str, given: Any, default: Any, reads: Mapping[str, str]) -> dict[str, Any]:
    """A shared feature that a mapping leaves out has its table's value."""
    if isinstance(given, Mapping):
        given = {name: given[table] for name, table in reads.items() if table in given} | {**given}
    return by_name(option, given, dict.fromkeys(reads, default))


def parts_of(feature: _T | Sequence[_T | None]) -> tuple[_T, _T | None, _T | None]:
    """Its ids, offsets and weights. A list of arrays is a tuple, as a DataLoader leaves one."""
    parts: Any = feature
    if not (_is_list_of_arrays(feature) or isinstance(feature, tuple)):
        return parts, None, None
    if len(parts) not in (2, 3) or parts[0] is None:
        raise TypeError(_ABOUT_LISTS)
    return parts[0], parts[1], parts[2] if len(parts) == 3 else None


def _is_list_of_arrays(feature: object) -> bool:
    return isinstance(feature, list) and any(getattr(part, "ndim", 0) > 0 for part in feature[:3])


def _as_arrays(feature: Feature) -> tuple[Array, Array | None, Array | None]:
    parts: tuple[Any, Any, Any] = parts_of(feature)
    ids, offsets, weights = parts
    if isinstance(feature, list) and weights is not None:
        is_whole = np.asarray(weights).dtype.kind in "iu"
        if is_whole and np.shape(ids) == np.shape(offsets) == np.shape(weights):
            raise TypeError("three equally long integer arrays may be ids, so make weights floats")
    return as_bag_arrays(ids, offsets, weights)
