"""The features of a set of tables: which table each reads, and where its columns lie."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from .._core.arrays import Array, as_array, as_indices
from .._core.checks import check_choice
from .._kernels import BadElement
from .._kernels.embedding.bags import Bags
from .._kernels.embedding.pooling import plain_lookups
from .bags import MODES, bag_error, check_bags

_T = TypeVar("_T")
# Ids; or ids and offsets; or ids, offsets and weights.
Feature = ArrayLike | tuple[ArrayLike | None, ...]
Features = Mapping[str, Feature]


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
    """Each table is a feature of its own name, and the `shared` features follow."""

    def __init__(
        self, widths: Mapping[str, int], shared: Mapping[str, str], mode: str | Mapping[str, str]
    ) -> None:
        for feature, table in shared.items():
            if not isinstance(feature, str) or feature in widths:
                raise ValueError(f"shared must name new features, by strings, not {feature!r}")
            if table not in widths:
                raise ValueError(
                    f"shared[{feature!r}] is {table!r}, but the tables are {list(widths)}"
                )
        self.shared = dict(shared)
        reads = {name: name for name in widths} | self.shared
        self.names = tuple(reads)
        self.table_of = tuple(map(self.names.index, reads.values()))
        if isinstance(mode, Mapping):  # a shared feature pools as its table does, by default
            mode = {feature: mode[table] for feature, table in reads.items() if table in mode} | {
                **mode
            }
        self.modes = {
            name: check_choice("mode", each, tuple(MODES))
            for name, each in by_name("mode", mode, dict.fromkeys(reads, "sum")).items()
        }
        self._kernel_modes = tuple(MODES[each] for each in self.modes.values())
        edges = [0, *accumulate(widths[table] for table in reads.values())]
        self.columns = {name: slice(*edges[k : k + 2]) for k, name in enumerate(reads)}
        self.width = edges[-1]

    def check(self, features: Features, tables: list[Array]) -> list[Bags]:
        """One batch's lookups, in the columns' order. The kernels check the ids' values."""
        read = [tables[place] for place in self.table_of] if self.shared else tables
        if lookups := plain_lookups(features, self.names, read, self._kernel_modes):
            return lookups
        self.check_names(features)
        lookups = []
        for name, table in zip(self.names, read, strict=True):
            with naming("feature", name):
                lookups.append(_as_bags(features[name], table, self.modes[name]))
            if lookups[-1].count != lookups[0].count:
                raise ValueError(
                    f"feature {name!r} has {lookups[-1].count} samples, "
                    f"but feature {self.names[0]!r} has {lookups[0].count}"
                )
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

    def id_error(self, lookups: list[Bags], bad: BadElement) -> Exception:
        """`lookups` are those of one or more batches."""
        error = bag_error(lookups[bad.array], bad)
        return type(error)(f"feature {self.names[bad.array % len(self.names)]!r}: {error}")


def parts_of(feature: _T | tuple[_T | None, ...]) -> tuple[_T, _T | None, _T | None]:
    """Its ids, offsets and weights."""
    if not isinstance(feature, tuple):
        return feature, None, None
    if len(feature) not in (2, 3) or feature[0] is None:
        raise TypeError("a tuple must be (ids, offsets) or (ids, offsets, weights)")
    return feature[0], feature[1], feature[2] if len(feature) == 3 else None


def _as_bags(feature: Feature, table: Array, mode: str) -> Bags:
    parts: tuple[Any, Any, Any] = parts_of(feature)
    given, offsets, weights = parts
    ids = as_indices("indices", given)
    if offsets is not None or ids.ndim != 1:
        return check_bags(ids, table, offsets, mode=mode, per_sample_weights=weights)
    if weights is not None:
        weights = as_array("per_sample_weights", weights)[..., None]
    bags = check_bags(ids[:, None], table, None, mode=mode, per_sample_weights=weights)
    flat = None if bags.weights is None else bags.weights[:, 0]
    return Bags(ids, table, starts=None, count=bags.count, mode=bags.mode, weights=flat)
