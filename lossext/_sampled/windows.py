"""Making skip-gram's pairs from a text."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from .._core.arrays import FLOAT64, Array, as_array, as_indices, element, index_error
from .._core.checks import check_integer
from .._core.elementwise import in_c_order
from .._embeddings.bags import cut_bags
from .._embeddings.sparse import in_int64
from .._kernels import BadElement
from .._kernels.embedding import lookup
from .._kernels.sampled import windows


def window_pairs(
    tokens: ArrayLike,
    offsets: ArrayLike | None = None,
    window: int = 5,
    keep: ArrayLike | None = None,
    seed: int = 0,
) -> tuple[Array, Array]:
    """Pair each word with its neighbours, as word2vec's skip-gram does.

    First some tokens are dropped, so that the rest move closer together. Then each remaining token
    is a centre, draws its reach from 1 to `window`, and is paired with the tokens within that reach
    on both sides.

    Parameters
    ----------
    tokens : array of shape (length,)
        The text, as ids.
    offsets : array of shape (sentences,), optional
        Where each sentence starts, from 0 on. No pair spans two sentences.
    window : int
        The longest reach.
    keep : array of shape (vocabulary,), optional
        Each token survives with the probability ``keep[token]``. Values above 1 count as 1.
    seed : int
        The same seed gives the same pairs, on any number of threads. Give each call its own.

    Returns
    -------
    centres, contexts : ndarray of int64, of shape (pairs,)
        In the text's order.

    Examples
    --------
    >>> print(*lossext.window_pairs([5, 6, 7, 8, 9], offsets=[0, 3], window=1))
    [5 6 6 7 8 9] [6 5 7 6 9 8]
    """
    text = as_indices("tokens", tokens)
    if text.ndim != 1:
        raise ValueError(f"tokens must be 1-D, not of shape {text.shape}")
    starts, _ = cut_bags(text, [0] if offsets is None else offsets, False)
    assert starts is not None
    odds = None if keep is None else _check_keep(as_array("keep", keep))
    _check_tokens(text, odds)
    window, seed = (
        check_integer("window", window, 1, 2**40),
        check_integer("seed", seed, 0, 2**64 - 1),
    )
    return windows.window_pairs(in_int64(text), starts, odds, window, seed)


def _check_tokens(text: Array, odds: Array | None) -> None:
    try:
        lookup.check_rows(text, 2**63 - 1 if odds is None else len(odds))
    except BadElement as bad:
        if element("tokens", text, bad.index)[0] < 0:
            limit = "ids, which cannot be negative"
        else:
            limit = "ids in int64" if odds is None else f"the {len(odds)} entries of keep"
        raise index_error("Index", "tokens", text, bad.index, limit) from None


def _check_keep(keep: Array) -> Array:
    if keep.ndim != 1:
        raise ValueError(f"keep must be 1-D, not of shape {keep.shape}")
    odds = in_c_order(keep, FLOAT64)
    if not odds.min(initial=0) >= 0:
        value, position = element("keep", odds, (int(np.argmin(odds >= 0)),))
        raise ValueError(f"keep must hold probabilities, but {position} is {value}")
    return odds
