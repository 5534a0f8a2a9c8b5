"""Drawing negatives."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import Array, as_array, as_indices, check_result_size, element
from .._core.checks import check_integer, check_number
from .._core.elementwise import as_float64
from .._core.weights import sum_weights
from .._embeddings.lookup import check_ids
from .._embeddings.sparse import in_int64
from .._kernels import BadElement
from .._kernels.sampled.alias import AliasTable

_FORMAT_VERSION = 1
SparseMatrix = Any  # SciPy's, which is optional


class Sampler:
    """Draws items with probabilities in proportion to ``counts ** power``.

    A draw depends only on the seed and on how many came before it. So the draws are the same on any
    number of threads, however they are split into calls, and after the sampler has been pickled.

    Parameters
    ----------
    counts : array of shape (items,)
        Finite and non-negative, and not all 0. An item whose count is 0 is never drawn.
    power : float
        At least 0. The default is word2vec's, and 0 draws all counted items alike.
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
        self._counts, self._power = as_float64(given), check_number("power", power, 0)
        self._seed, self._position = check_integer("seed", seed, 0, 2**64 - 1), 0
        self._table = AliasTable(self._counts, self._power)
        self._table.log_q.flags.writeable = False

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
        excluded = () if exclude is None else self._check_exclusion(exclude, out.shape)
        try:
            self._table.draw(out, self._seed, self._position, *excluded)
        except BadElement as bad:
            user, position = element("users", excluded[0], bad.index)
            raise ValueError(
                f"user {user}, at {position}, has every item that can be drawn, so none is left"
            ) from None
        self._position += out.size
        return out

    def _check_exclusion(self, exclude: object, shape: tuple[int, ...]) -> tuple[Array, ...]:
        if not (isinstance(exclude, tuple) and len(exclude) == 2 and hasattr(exclude[0], "tocsr")):
            raise TypeError(
                "exclude must be a tuple of a SciPy sparse matrix and an array of its rows"
            )
        matrix, users = exclude[0].tocsr(), as_indices("users", exclude[1])
        if matrix.shape[1:] != self._counts.shape:
            raise ValueError(
                f"exclude's matrix must have a column for each of the {len(self._counts)} items, "
                f"not the shape {matrix.shape}"
            )
        if users.shape != shape[: users.ndim]:
            raise ValueError(
                f"users must have shape {shape[:1]}, like the draws, not {users.shape}"
            )
        check_ids("users", users, matrix.shape[0])
        check_ids("indptr", matrix.indptr, len(matrix.indices) + 1)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        dtype = np.result_type(matrix.indptr, matrix.indices, np.int32)
        return in_int64(users), *(
            np.require(each, dtype, ["C", "A"]) for each in (matrix.indptr, matrix.indices)
        )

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
