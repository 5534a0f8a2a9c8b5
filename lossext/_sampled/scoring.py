"""The records that the two ways of scoring take and give."""

from typing import NamedTuple

from .._core.arrays import Array
from .._embeddings.sparse import Spread
from .._kernels.rowwise.tiles import RowFormula


class Scoring(NamedTuple):
    """All that gives an item's loss, but for its query."""

    formula: RowFormula
    table: Array
    target: Array
    negatives: Array  # (items, K), or for shared ones (K,)
    bias: Array | None
    log_q: Array | None
    temperature: float


class Contributions(NamedTuple):
    """A table's gradient before it is summed: each of `rows` gets its spread of `vectors`."""

    rows: Array  # the one after the table's last is left out
    vectors: Array
    spread: Spread
    grad_dots: Array  # for the bias
