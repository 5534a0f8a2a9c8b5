"""The order in which `train_pairs` visits a run of pairs.

It is stratified SGD (Gemulla et al., 2011) on a fixed schedule. The rows of each table are dealt to
P parts, which cuts the pairs into P x P blocks. In round r, block (i, i + r) runs for every i. The
blocks of a round share no row, so they can run at once, and nothing here depends on the threads.

A pair's negatives come from its target's part. Those follow the sampler as long as each part has
the same share of the targets as of the sampler's mass, which the dealing sees to. Where it cannot,
there are fewer parts, down to one.

What is dealt is bundles of rows, so that the cost of a schedule does not grow with the tables.
"""

import math
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._kernels.sampled.alias import alias_tables
from .._kernels.sampled.blocks import Run, deal
from .sampler import Bundles

_PARTS = 32, 24, 16, 12, 8, 6, 4, 3, 2
_LONGEST_RUN = 2_500_000  # pairs. Their 30 MB is few enough for malloc to keep between runs.
_FEWEST_PAIRS = 512  # of an average block
# A row's negatives are the rest of its part. Among a few, a model learns which those are.
_FEWEST_ROWS = 64
_FEWEST_EFFECTIVE_ROWS = 16  # one over the chance that two draws are the same
_MISMATCH = 0.01  # between a part's two shares, relative to them


class RowParts(NamedTuple):
    bundles: Array  # (bundles,): part after part
    edges: Array  # (parts + 1,): in `bundles`
    slots: Array  # (bundles,): for each part, an alias table of its bundles
    bundle_slots: Array  # (bundles, depth): for each bundle, an alias table of its rows


class Schedule(NamedTuple):
    run: int
    runs: int
    pairs: Array  # (pairs, 3): the query, the target and the position in the run
    # (tasks, 5): the start and end in `pairs`, the part of the rows, and two earlier tasks to wait
    # for, or -1. A task is a block, or a piece of a long one.
    tasks: Array
    row_parts: RowParts
    most_in_group: int  # of pairs that are scored before any of them steps
    key: int  # of the negatives


def count_runs(pairs: int, rows: int, longest_task: int) -> int:
    """A small table is dealt more often, so that no row stays long among the same few others."""
    return -(-pairs // min(max(256 * rows, 2**16), _LONGEST_RUN, 2**14 * longest_task))


def make_schedule(
    run: Run, bundles: Bundles, negatives: int, longest_task: int, rng: np.random.Generator
) -> Schedule:
    counts = run.count()
    size = counts[0].sum()
    queries, targets = counts / max(size, 1)
    targets = targets[: len(bundles.mass)]
    most_parts = min(math.sqrt(size / _FEWEST_PAIRS), 1 / queries.max(initial=1e-9))
    parts, row_part, weights = _deal_rows(targets, bundles, most_parts, rng)
    query_part = deal(queries, queries, _heaviest_first(queries, rng), parts)
    order_key, key = rng.integers(0, 2**63, 2).tolist()
    pairs, edges = run.into_blocks(query_part, row_part, parts, order_key)

    by_part = row_part[: len(weights)].argsort(kind="stable")
    part_edges = row_part[by_part].searchsorted(np.arange(parts + 1))
    slots = alias_tables(weights[by_part], part_edges)
    # A group's steps all follow its first scores. That is unstable if it has one row many times.
    busiest = max(queries.max(), (targets + negatives * bundles.mass).max(), 1e-9)
    return Schedule(
        run.number,
        run.runs,
        pairs,
        _list_tasks(edges, parts, longest_task),
        RowParts(by_part, part_edges, slots, bundles.slots),
        int(2 / busiest),
        key,
    )


def _deal_rows(
    targets: Array, bundles: Bundles, most_parts: float, rng: np.random.Generator
) -> tuple[int, Array, Array]:
    """The number of parts, each bundle's part, and each bundle's weight as a negative."""
    # A negative that equals its target is left out. In a part, that is `parts` times as likely as
    # in the whole table, so a frequent target is drawn more often to make up for it.
    hits = targets * bundles.repeats
    most_parts = min(
        most_parts, np.count_nonzero(targets) / _FEWEST_ROWS, 0.5 / targets.max(initial=1e-9)
    )
    for parts in (each for each in _PARTS if each <= most_parts):
        weights = bundles.mass * (1 - hits) / (1 - parts * hits)
        weights /= weights.sum()
        if parts * _FEWEST_EFFECTIVE_ROWS * max(np.sum(targets**2), np.sum(weights**2)) > 1:
            continue
        part_of = deal(targets, weights, _heaviest_first(targets + weights, rng), parts)
        of_targets, of_weights = (
            np.bincount(part_of[: len(each)], each, parts) for each in (targets, weights)
        )
        if (abs(of_targets - of_weights) <= _MISMATCH * of_targets).all():
            return parts, part_of, weights
    return 1, deal(targets, targets, np.zeros(0, np.int64), 1), bundles.mass


def _heaviest_first(loads: Array, rng: np.random.Generator) -> Array:
    """Roughly so, which gives the rows other company in each run."""
    used = np.flatnonzero(loads)
    return used[np.argsort(loads[used] * rng.uniform(-1, -0.25, len(used)))]


def _list_tasks(edges: Array, parts: int, longest_task: int) -> Array:
    pieces = -(-np.diff(edges) // longest_task)
    block = np.repeat(np.arange(parts * parts), pieces)
    piece = np.arange(len(block)) - (pieces.cumsum() - pieces)[block]
    start = edges[block] + piece * longest_task
    end = np.minimum(start + longest_task, edges[block + 1])
    shift, query_part = np.divmod(block, parts)
    row_part = (query_part + shift) % parts
    return np.stack([start, end, row_part, _previous(query_part), _previous(row_part)], 1)


def _previous(parts: Array) -> Array:
    """For each task, the last earlier one with the same part, or -1."""
    order = parts.astype(np.uint8).argsort(kind="stable")
    previous = np.full(len(parts), -1)
    previous[order[1:]] = np.where(np.diff(parts[order]) == 0, order[:-1], -1)
    return previous
