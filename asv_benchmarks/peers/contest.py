"""Timing every workload beside one peer."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch  # before lossext, so that it loads OpenMP with its own settings
from benchmarks.embedding_workloads import EMBEDDINGS, EmbeddingWorkload
from benchmarks.likelihood_workloads import LIKELIHOODS, Likelihood
from benchmarks.loss_workloads import CLIFFS, LOSSES, LossWorkload
from benchmarks.measures import ratio, scratch_bytes
from benchmarks.sampled_workloads import SAMPLED, TwoTowers
from benchmarks.table_workloads import TABLES, TablesWorkload

from . import array_peers, specialists, table_peers, torch_peers
from .boosters import BOOSTING, Boosting, TwoOutputs
from .drop_in import PROGRAMS, Program

Call = Callable[[], Any]
SECTIONS: dict[str, dict[str, Any]] = {
    "Whole jobs": SAMPLED | specialists.REMATCHES | BOOSTING,
    "Many tables": TABLES,
    "Losses": LOSSES,
    "Your own likelihood": LIKELIHOODS,
    "Other types, options and shapes": CLIFFS,
    "Embeddings": EMBEDDINGS,
    "Through `lossext.torch`": PROGRAMS,
}
# A pair's two calls have given the same numbers. The third field is the target for their ratio.
Pair = tuple[Call, Call, float | None]

_NUMPY_TARGETS = {"CustomLoss": 4, "MSELoss": 1}


class Result(NamedTuple):
    section: str
    workload: str
    column: str
    figure: float
    target: float | None = None


def _agreed(ours: Call, peer: Call | None, target: float | None, count: int = 99) -> Pair | None:
    if peer is None:
        return None
    for pair in list(zip(ours(), peer(), strict=True))[:count]:
        tolerance = 2e-2 if pair[1].dtype.itemsize == 2 else 2e-3  # the peers sum less exactly
        floor = 1.2e-7 if pair[1].dtype is torch.float16 else 0  # two of its smallest steps
        mine, other = (
            np.asarray(each.detach().float() if torch.is_tensor(each) else each, "f").ravel()
            for each in pair
        )
        assert np.array_equal(np.isnan(mine), np.isnan(other)), "the peer has NaN elsewhere"
        mine, other = (
            np.nan_to_num(each) if np.isnan(each).any() else each for each in (mine, other)
        )
        bound = tolerance * max(other.max(), -other.min()) + floor
        # In parts, since the largest tables leave no room for temporaries.
        parts = zip(np.array_split(mine, 64), np.array_split(other, 64), strict=True)
        close = sum(np.count_nonzero(np.abs(a - b) <= bound) for a, b in parts)
        # Adagrad's and Adam's first step is a sign, so a rare sum near 0 may go either way.
        assert close >= (1 - 1e-6) * other.size, "the peer computes something else"
    return ours, peer, target


def _loss_pair(peer: str, workload: LossWorkload) -> Pair | None:
    if workload in CLIFFS.values() and peer != "eager torch":
        return None
    arrays = workload.arrays()
    ours = workload.ours(arrays)
    match peer:
        case "eager torch" | "tuned torch":
            tuned = peer == "tuned torch"
            theirs = torch_peers.torch_loss(workload, arrays, tuned)
            count = 1 if workload.loss == "CTCLoss" else 9  # torch's gradient is its own
            return _agreed(ours, theirs, workload.tuned_target if tuned else workload.target, count)
        case "its parts" if workload.plus:
            return _agreed(ours, workload.part_by_part(arrays), 1)
        case "JAX":
            return _agreed(ours, array_peers.jax_loss(workload, arrays), None)
        case "NumPy":
            return _agreed(
                ours, array_peers.numpy_loss(workload, arrays), _NUMPY_TARGETS.get(workload.loss)
            )
        case "scikit-learn" if calls := array_peers.sklearn_loss(workload, arrays):
            return _agreed(ours, calls[1], None) and (ours, calls[0], None)
        case "limit" if workload.limit_target:
            out = np.empty_like(arrays[0])
            limit = torch_peers.memory_limit(arrays, out)
            return workload.ours(arrays, out), limit, workload.limit_target
    return None


def _likelihood_pair(peer: str, workload: Likelihood) -> Pair | None:
    if peer != "NumPy":
        return None
    arrays = workload.arrays()
    return _agreed(workload.ours(arrays), lambda: workload.by_hand(*arrays), workload.target)


def _embedding_pair(peer: str, workload: EmbeddingWorkload) -> Pair | None:
    make, target = {
        "eager torch": (torch_peers.torch_embedding, workload.target),
        "tuned torch": (torch_peers.torch_embedding, workload.tuned_target),
        "FBGEMM": (torch_peers.fbgemm_embedding, workload.fbgemm_target),
        "tuned FBGEMM": (torch_peers.fbgemm_embedding, None),
        "NumPy": (array_peers.numpy_embedding, None),
    }.get(peer, (None, None))
    if make is None:
        return None
    arrays = workload.arrays()
    return _agreed(workload.ours(arrays), make(workload, arrays), target)


def _tables_pair(peer: str, workload: TablesWorkload) -> Pair | None:
    if workload.dtype != "float32":
        if peer != "our float32":
            return None
        arrays, wide = workload.arrays(), replace(workload, dtype="float32")
        return workload.ours(arrays), wide.ours(arrays), 1
    if "FBGEMM" not in peer:
        return None
    from lossext.torch import nn

    arrays = workload.arrays()
    if workload.through_torch:
        ours = table_peers.module_step(workload, arrays, workload.make(nn.Tables))
    else:
        ours = workload.ours(arrays)
    return _agreed(ours, table_peers.fbgemm_tables(workload, arrays), workload.target)


def _program_pair(peer: str, program: Program) -> Pair | None:
    if "torch" not in peer:
        return None
    from lossext.torch import nn, optim

    tuned = peer == "tuned torch"
    theirs = program.make(torch.nn, torch.optim, tuned)
    return _agreed(program.make(nn, optim, False), theirs, None if tuned else program.target)


def _towers_pair(peer: str, workload: TwoTowers) -> Pair | None:
    if "torch" not in peer:
        return None
    arrays, tuned = workload.arrays(), peer == "tuned torch"
    theirs = torch_peers.torch_towers(workload, arrays, tuned)
    return _agreed(workload.ours(arrays), theirs, 2 if tuned else None)


def _boosting_pair(peer: str, workload: Boosting | TwoOutputs) -> Pair | None:
    return (*workload.checked_fits(), workload.target) if peer == workload.peer else None


_PAIRS = {
    Boosting: _boosting_pair,
    Likelihood: _likelihood_pair,
    LossWorkload: _loss_pair,
    EmbeddingWorkload: _embedding_pair,
    Program: _program_pair,
    TablesWorkload: _tables_pair,
    TwoOutputs: _boosting_pair,
    TwoTowers: _towers_pair,
}


def contest(peer: str, pattern: str, rounds: int) -> Iterator[Result]:
    warnings.simplefilter("ignore")
    for section, workloads in SECTIONS.items():
        for name in filter(re.compile(pattern).search, workloads):
            workload = workloads[name]
            if type(workload) in specialists.MATCHES:
                found = specialists.measure(peer, section, name, workload, rounds)
                yield from (Result(*fields) for fields in found)
                continue
            if (pair := _PAIRS[type(workload)](peer, workload)) is None:
                continue
            seconds, speed = ratio(*pair[:2], rounds)
            yield Result(section, name, peer, 1 / speed if peer == "limit" else speed, pair[2])
            if peer != "limit":
                yield Result(section, name, "ms", 1e3 * seconds)
            if peer == "eager torch" and section == "Losses" and seconds > 1e-4:
                # An output layer's is measured against its logits.
                size = max(workload.arrays()[0].nbytes, 4 * np.prod(workload.shape[:2]))
                yield Result(section, name, "scratch, %", 100 * scratch_bytes(pair[0]) / size)
            del pair
