"""Drawing negatives."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, as_array, as_indices, check_result_size, check_shape, element
from .._core.checks import check_integer, check_number
from .._core.elementwise import as_float64
from .._core.weights import sum_weights
from .._embeddings.lookup import check_ids
from .._embeddings.sparse import in_int64
from .._kernels.sampled.alias import AliasTable
from . import processes

_FORMAT_VERSION = 1
SparseMatrix = Any  # SciPy's, which is optional


class Bundles(NamedTuple):
    """A sampler's items in at most 4,096 bundles: item i is in the bundle i % 4096."""

    mass: Array  # (bundles,): the probability of each
    repeats: Array  # (bundles,): the chance that two draws from it are the same item
    slots: Array  # (bundles, depth): an alias table for each


class Sampler:
    """Draws items with probabilities in proportion to ``counts ** power``.

    A draw depends only on the seed and on how many came before it. So the draws are the same on any
    number of threads, however they are split into calls, and after the sampler has been pickled.
    Threads that share a sampler get different draws. So do its copies in forked processes and in
    the workers of a torch `DataLoader`, each of which derives a seed of its own.

    Parameters
    ----------
    counts : array of shape (items,)
        Finite and non-negative, and not all 0. An item whose count is 0 is never drawn.
    power : float
        The default is word2vec's. 0 draws all counted items alike, and below 0 rare ones more.
    seed : int
        From 0 to 2**64 - 1.

    Attributes
    ----------
    log_q : ndarray of shape (items,)
        The logarithm of each item's probability, for `SampledSoftmaxLoss`.

    Examples
    --------
    >>> sampler = lossext.Sampler([1, 0, 9], power=0.5)
    >>> print(numpy.exp(sampler.log_q), sampler.draw((2, 5)).shape)
    [0.25 0.   0.75] (2, 5)
    """

    def __init__(self, counts: ArrayLike, power: float = 0.75, seed: int = 0) -> None:
        given = as_array("counts", counts)
        if given.ndim != 1 or len(given) >= 2**32:
            raise ValueError(
                f"counts must be 1-D and shorter than 2**32, not of shape {given.shape}"
            )
        if not sum_weights("counts", given):
            raise ValueError(f"counts must have an entry above 0, but all {len(given)} are 0")
        self._counts, self._power = as_float64(given), check_number("power", power)
        self._seed, self._position = check_integer("seed", seed, 0, 2**64 - 1), 0
        self._table = AliasTable(self._counts, self._power)
        self._table.log_q.flags.writeable = False
        self._bundles: Bundles | None = None
        self._process = processes.identity()

    @property
    def log_q(self) -> Array:
        return self._table.log_q

    def draw(
        self, shape: int | tuple[int, ...], exclude: tuple[SparseMatrix, ArrayLike] | None = None
    ) -> Array:
        """Draw items, with replacement.

        Parameters
        ----------
        shape : int or tuple of int
            Of the result.
        exclude : (sparse matrix of shape (users, items), array of shape shape[:1]), optional
            The draws at index i of the first axis skip the items that are stored in the matrix's
            row ``users[i]``. It is an error if that leaves none. A CSR matrix with sorted indices
            is not copied.

        Returns
        -------
        ndarray of int64
        """
        out = np.empty(check_result_size(np.broadcast_shapes(shape)), np.int64)
        if exclude is None:
            self._table.draw(out, *reserve(self, out.size))
            return out
        if not (isinstance(exclude, tuple) and len(exclude) == 2 and hasattr(exclude[0], "tocsr")):
            raise TypeError(
                "exclude must be a tuple of a SciPy sparse matrix and an array of its rows"
            )
        matrix, users = exclude[0], as_indices("users", exclude[1])
        if matrix.shape[1:] != self._counts.shape:
            raise ValueError(
                f"exclude's matrix must have a column for each of the {len(self._counts)} items, "
                f"not the shape {matrix.shape}"
            )
        if users.shape != out.shape[: users.ndim]:
            raise ValueError(
                f"users must have shape {out.shape[:1]}, like the draws, not {users.shape}"
            )
        check_ids("users", users, matrix.shape[0])
        indptr, indices = sorted_csr(matrix)
        seed, position = reserve(self, out.size)
        try:
            self._draw_without(out.reshape(-1), seed, position, users, indptr, indices)
        except BaseException:
            with processes.lock():
                if self._position == position + out.size:  # no other thread has drawn since
                    self._position = position
            raise
        return out

    def _draw_without(
        self, out: Array, seed: int, position: int, users: Array, indptr: Array, indices: Array
    ) -> None:
        """The draws that keep meeting a user's items are made again, with one pass over those."""
        flat_users = in_int64(users)
        self._table.draw(out, seed, position, flat_users, indptr, indices)
        if out.min(initial=0) >= 0:
            return
        per_user, numbers = out.size // users.size, np.flatnonzero(out < 0)
        numbers = numbers[flat_users[numbers // per_user].argsort(kind="stable")]
        changes = np.flatnonzero(np.diff(flat_users[numbers // per_user])) + 1
        for own in np.split(numbers, changes):
            user = flat_users[at := own[0] // per_user]
            owned = indices[indptr[user] : indptr[user + 1]]
            if (drawn := self._table.draw_from_the_rest(own, seed, position, owned)) is None:
                _, where = element("users", flat_users, (at,))
                raise ValueError(
                    f"user {user}, at {where}, has every item that can be drawn, so none is left"
                )
            out[own] = drawn

    def __getstate__(self) -> dict[str, object]:
        return {
            "format_version": _FORMAT_VERSION,
            "counts": self._counts,
            "power": self._power,
            "seed": self._seed,
            "position": self._position,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state["format_version"]) != _FORMAT_VERSION:
            raise ValueError(f"this Sampler was stored in format {version}, of a later lossext")
        Sampler.__init__(self, state["counts"], state["power"], state["seed"])
        self._position = state["position"]


def reserve(sampler: Sampler, draws: int) -> tuple[int, int]:
    """Move the sampler on by so many draws, and return their seed and first position."""
    with processes.lock():
        if sampler._process != (process := processes.identity()):
            entropy = np.random.SeedSequence([sampler._seed, *process])
            sampler._seed = int(entropy.generate_state(1, np.uint64)[0])
            sampler._process = process
        sampler._position += draws
        return sampler._seed, sampler._position - draws


def bundles_of(sampler: Sampler) -> Bundles:
    if sampler._bundles is None:
        sampler._bundles = Bundles(*sampler._table.split())
    return sampler._bundles


def sorted_csr(matrix: SparseMatrix) -> tuple[Array, Array]:
    """Its `indptr` and `indices`, contiguous and of one type. They are copied only if need be."""
    matrix = matrix.tocsr()
    check_ids(
        "indptr",
        check_shape("indptr", matrix.indptr, (matrix.shape[0] + 1,)),
        len(matrix.indices) + 1,
    )
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    dtype = np.result_type(matrix.indptr, matrix.indices, np.int32)
    indptr, indices = (np.require(a, dtype, ["C", "A"]) for a in (matrix.indptr, matrix.indices))
    return indptr, indices
