"""A recommender for implicit feedback, by matrix factorization."""

from __future__ import annotations

import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from tqdm.auto import trange

from .. import (
    BPRLoss,
    NegativeSamplingLoss,
    SampledSoftmaxLoss,
    Sampler,
    optim,
    top_k,
    train_pairs,
)
from ._base import Array, Model, random_table

SparseMatrix = Any  # SciPy's
SampledLoss = SampledSoftmaxLoss | BPRLoss | NegativeSamplingLoss

_STEPS_PER_USER = 1800  # on average; like the other defaults, chosen by held-out precision


@dataclass(eq=False)
class Recommender(Model):
    """Learns a vector for each user and each item from clicks, plays or purchases.

    A user's score for an item is the dot product of their vectors, plus the item's bias.

    Parameters
    ----------
    width : int
        The length of a vector.
    loss : sampled loss, optional
        A `SampledSoftmaxLoss`, a `BPRLoss` or a `NegativeSamplingLoss`.
        The default is the sampled softmax, with negatives that are drawn by popularity and
        corrected for it. A loss that is given gets negatives from the items that the user does not
        have, all equally likely.
    epochs : int, optional
        The passes over the interactions. The default, from 15 to 100, is higher where each user has
        few.
    seed : int
        The same seed gives the same model, on any number of threads.
    negatives : int
        The items that are drawn for each interaction.
    lr : float, optional
        The learning rate of SGD at the start. It falls linearly to 0. The default is 0.08, or 0.04
        for `BPRLoss`.
    weight_decay : float
        The users'. An item decays whenever it is drawn, so it takes a part of this.
    progress : bool
        Whether to show a progress bar.

    Attributes
    ----------
    user_vectors : ndarray of float32, of shape (users, width)
    item_vectors : ndarray of float32, of shape (items, width)
    item_bias : ndarray of float32, of shape (items,)

    Examples
    --------
    >>> from scipy.sparse import csr_array
    >>> liked = csr_array([[1, 1, 0, 0], [0, 0, 1, 1]] * 20 + [[0, 0, 1, 0]])
    >>> ids, scores = lossext.models.Recommender(progress=False).fit(liked).recommend([40], k=1)
    >>> print(ids)
    [[3]]
    """

    width: int = 64
    loss: SampledLoss | None = None
    epochs: int | None = None
    seed: int = 0
    _: KW_ONLY
    negatives: int = 10
    lr: float | None = None
    weight_decay: float = 0.15
    progress: bool = True

    def __post_init__(self) -> None:
        self._check()
        self._forget()

    def fit(self, interactions: SparseMatrix) -> Self:
        """Train from the start.

        Parameters
        ----------
        interactions : SciPy sparse matrix of users by items
            A value is a confidence: one that is twice as high is trained on twice as often. Only
            the ratios matter, and 0 is no interaction. The values of a repeated pair add up.
        """
        self._check()
        with self._draft() as draft:
            draft._forget()
            draft._train(_as_confidences(interactions))
        return self

    def partial_fit(self, interactions: SparseMatrix) -> Self:
        """Go on training, with further interactions. They may have more users and more items.

        A new value above 0 replaces a pair's old one. The epochs go over the old interactions too,
        since the model would otherwise forget them.
        """
        self._check()
        with self._draft() as draft:
            if not draft._fits:
                draft._forget()  # since `width` may have changed
            draft._check_width(draft.user_vectors)
            draft._train(_as_confidences(interactions))
        return self

    def recommend(self, users: ArrayLike, k: int = 10) -> tuple[Array, Array]:
        """Each user's `k` best items among those that the user does not have yet.

        Returns
        -------
        ids, scores : ndarray of the shape of `users`, and then `k`
            Best first. Where fewer than `k` items are left, the id is -1 and the score -inf.
        """
        model = copy.copy(self)  # which a fit on another thread cannot change
        rows = np.ravel(users)
        if rows.size and rows.dtype.kind not in "iu":
            raise TypeError(f"users must be integers, rows of the interactions, not {rows.dtype}")
        if len(unknown := rows[(rows < 0) | (rows >= len(model.user_vectors))]):
            raise IndexError(
                f"user {unknown[0]} is not among the {len(model.user_vectors)} that were fitted"
            )
        rows, shape = rows.astype(np.intp), (*np.shape(users), k)
        ids, scores = top_k(
            model.user_vectors[rows],
            model.item_vectors,
            k,
            model.item_bias,
            model._confidences[rows],
        )
        return ids.reshape(shape), scores.reshape(shape)

    def _check(self) -> None:
        self._check_options(int, width=1, seed=0, negatives=1)
        self._check_options(float, weight_decay=0)
        if self.lr is not None:
            self._check_options(float, lr=0)
        if self.epochs is not None:
            self._check_options(int, epochs=0)
        if not isinstance(self.loss, SampledLoss | None):
            raise TypeError(f"loss must be one of the sampled losses, not {self.loss!r}")

    def _forget(self) -> None:
        self.user_vectors: Array = np.zeros((0, self.width), np.float32)
        self.item_vectors: Array = np.zeros((0, self.width), np.float32)
        self.item_bias: Array = np.zeros(0, np.float32)
        self._confidences = sparse.csr_array((0, 0))
        self._fits = 0

    def _take_in(self, matrix: SparseMatrix, rng: np.random.Generator) -> None:
        old = self._confidences.copy()
        users, items = shape = tuple(map(max, matrix.shape, old.shape))
        self.user_vectors = _with_rows(self.user_vectors, users, rng)
        self.item_vectors = _with_rows(self.item_vectors, items, rng)
        self.item_bias = np.pad(self.item_bias, (0, items - len(self.item_bias)))
        matrix.resize(shape)
        old.resize(shape)
        self._confidences = old - old * matrix.astype(bool) + matrix
        # A random start that is never trained would only blur the ranking by the bias.
        self.user_vectors[np.diff(self._confidences.indptr) == 0] = 0

    def _train(self, matrix: SparseMatrix) -> None:
        rng = np.random.default_rng([self.seed, self._fits])
        self._take_in(matrix, rng)
        self._fits += 1
        known, (users, items) = self._confidences, self._confidences.nonzero()
        relative = known.data / known.data.max()  # whose sum cannot overflow
        weights, seed = relative / relative.mean(), int(rng.integers(2**63))
        loss: SampledLoss
        if self.loss is None:
            sampler = Sampler(np.bincount(items, minlength=known.shape[1]) + 1, seed=seed)
            loss, exclude = SampledSoftmaxLoss(log_q=sampler.log_q), None
        else:
            sampler = Sampler(np.ones(known.shape[1]), seed=seed)
            loss, exclude = self.loss, known
        # BPR steps on the target once for each negative.
        lr = (0.04 if isinstance(loss, BPRLoss) else 0.08) if self.lr is None else self.lr
        item_decay = self.weight_decay / (4 * (1 + self.negatives))
        of_users = optim.SGD(self.user_vectors, lr=lr, weight_decay=self.weight_decay)
        of_items = optim.SGD(self.item_vectors, lr=lr, weight_decay=item_decay)
        of_bias = optim.SGD(self.item_bias, lr=lr)
        epochs = _default_epochs(known) if self.epochs is None else self.epochs
        for epoch in trange(epochs, desc="Recommender", disable=self._hides_progress):
            # A pair is repeated, since one step with a high weight would overshoot.
            repeats = (weights + rng.random(len(weights), np.float32)).astype(np.intp)
            train_pairs(
                loss,
                of_users,
                users.repeat(repeats),
                of_items,
                items.repeat(repeats),
                sampler,
                self.negatives,
                exclude=exclude,
                bias_optimizer=of_bias,
                lr_scale=(1 - epoch / epochs, 1 - (epoch + 1) / epochs),
            )


def _default_epochs(interactions: SparseMatrix) -> int:
    active_users = np.count_nonzero(np.diff(interactions.indptr))
    return int(np.clip(_STEPS_PER_USER * active_users // interactions.nnz, 15, 100))


def _with_rows(table: Array, rows: int, rng: np.random.Generator) -> Array:
    grown = random_table(rng, rows, table.shape[1])
    grown[: len(table)] = table
    return grown


def _as_confidences(interactions: SparseMatrix) -> SparseMatrix:
    """A copy in CSR, without duplicates or stored zeros."""
    if not sparse.issparse(interactions) or interactions.ndim != 2:
        raise TypeError(
            "interactions must be a 2-D SciPy sparse matrix of users by items, "
            f"not a {type(interactions).__name__} of shape {np.shape(interactions)}; "
            "scipy.sparse.coo_array((values, (users, items))) makes one from three columns"
        )
    if interactions.dtype.kind == "c":
        raise TypeError(f"interactions must be real, not {interactions.dtype}")
    matrix = sparse.csr_array(interactions.astype(np.float64))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if len(bad := np.flatnonzero(~np.isfinite(matrix.data) | (matrix.data < 0))):
        user, item = (each[bad[0]] for each in matrix.nonzero())
        raise ValueError(
            "interactions must be finite and non-negative, "
            f"but interactions[{user}, {item}] is {matrix.data[bad[0]]}; "
            "keep only what the users liked"
        )
    if not matrix.nnz:
        raise ValueError("interactions is empty: it has no value above 0")
    return matrix
