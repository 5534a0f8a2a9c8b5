"""Steps of many tables in FBGEMM, and through our torch module."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
import torch
from benchmarks.embedding_workloads import LR
from benchmarks.table_workloads import Batch, TablesWorkload

Call = Callable[[], Any]
Arrays = tuple[list[Batch], np.ndarray]


def fbgemm_bags(shapes: list[tuple[int, int]], optimizer: str) -> Any:
    """FBGEMM's table-batched bags, whose backward pass applies the update. They check no ids."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops

    kind = {"SGD": "SGD", "Adagrad": "ADAGRAD", "RowwiseAdagrad": "ROWWISE_ADAGRAD"}[optimizer]
    return ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(*shape, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU) for shape in shapes],
        optimizer=getattr(ops.OptimType, f"EXACT_{kind}"),
        learning_rate=LR,
        eps=1e-10,
        stochastic_rounding=False,
        bounds_check_mode=ops.BoundsCheckMode.NONE,
    )


def _joined(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """All the features as FBGEMM takes them, which is done before the timing starts."""
    ids, offsets = zip(*batch.values(), strict=True)
    firsts = np.cumsum([0, *map(len, ids)])
    starts = [each + first for each, first in zip(offsets, firsts, strict=False)]
    return torch.tensor(np.concatenate(ids)), torch.tensor(np.concatenate([*starts, firsts[-1:]]))


def fbgemm_tables(workload: TablesWorkload, arrays: Arrays) -> Call:
    bags = fbgemm_bags(workload.shapes, workload.optimizer)
    weights = bags.split_embedding_weights()
    for theirs, ours in zip(weights, workload.make().weights.values(), strict=True):
        theirs.copy_(torch.from_numpy(ours))
    batches, upstream = cycle(list(map(_joined, arrays[0]))), torch.tensor(arrays[1])

    def step() -> list[torch.Tensor]:
        pooled = bags(*next(batches))
        pooled.backward(upstream)
        return [pooled, *weights]

    return step


def module_step(workload: TablesWorkload, arrays: Arrays, tables: Any) -> Call:
    batches = cycle([workload.features(batch, torch.tensor) for batch in arrays[0]])
    upstream, weights = torch.tensor(arrays[1]), [each.detach() for each in tables.weights.values()]

    def step() -> list[torch.Tensor]:
        pooled = tables(next(batches))
        pooled.backward(upstream)
        tables.optimizer.step()
        tables.optimizer.zero_grad()
        return [pooled, *weights]

    return step
