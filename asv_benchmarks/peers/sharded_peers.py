"""Steps of many tables on several ranks, in DDP and in TorchRec."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
import torch
from benchmarks.embedding_workloads import LR
from benchmarks.table_workloads import Batch, TablesWorkload

from .table_peers import Arrays, module_step

Call = Callable[[], Any]


class _Bags(torch.nn.ModuleList):
    def forward(self, features: dict[str, tuple[torch.Tensor, torch.Tensor]]) -> torch.Tensor:
        return torch.cat([bag(*ids) for bag, ids in zip(self, features.values(), strict=True)], 1)


def ddp_step(workload: TablesWorkload, arrays: Arrays) -> Call:
    """Every rank has all the tables. torch has no row-wise Adagrad, so it gets its cheapest
    optimizer."""
    shapes = workload.shapes
    bags = _Bags(torch.nn.EmbeddingBag(*shape, mode="sum", sparse=True) for shape in shapes)
    model = torch.nn.parallel.DistributedDataParallel(bags)
    model.optimizer, model.weights = torch.optim.SGD(bags.parameters(), LR), {}
    return module_step(workload, arrays, model)


def torchrec_step(workload: TablesWorkload, arrays: Arrays) -> Call:
    """The ranks take whole tables in turn, which start from our first values."""
    import torchrec
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import BoundsCheckMode, OptimType
    from torchrec.distributed import sharding_plan
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
    from torchrec.distributed.types import ShardingPlan

    def jagged(batch: Batch) -> Any:
        ids = [ids for ids, _ in batch.values()]
        lengths = [np.diff(offsets, append=len(ids)) for ids, offsets in batch.values()]
        joined = (torch.tensor(np.concatenate(parts)) for parts in (ids, lengths))
        return torchrec.KeyedJaggedTensor.from_lengths_sync(list(batch), *joined)

    names, ranks = list(arrays[0][0]), torch.distributed.get_world_size()
    configs = [
        torchrec.EmbeddingBagConfig(rows, width, name, feature_names=[name])
        for name, (rows, width) in zip(names, workload.shapes, strict=True)
    ]
    bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    options = {"optimizer": OptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": LR}
    sharder = EmbeddingBagCollectionSharder(options | {"bounds_check_mode": BoundsCheckMode.NONE})
    # The widths alternate, so pairs of tables balance the ranks' work.
    owners = {
        name: sharding_plan.table_wise(k // 2 % ranks, compute_kernel="fused")
        for k, name in enumerate(names)
    }
    plan = sharding_plan.construct_module_sharding_plan(
        bags, owners, sharder, local_size=ranks, device_type="cpu"
    )
    model = torchrec.distributed.DistributedModelParallel(
        bags, device=torch.device("cpu"), plan=ShardingPlan({"": plan}), sharders=[sharder]
    )
    batches = list(map(jagged, arrays[0]))
    # Its result has the features in the order of their owners, so its upstream gradient does too.
    edges = np.cumsum([width for _, width in workload.shapes])
    columns = dict(zip(names, np.hsplit(arrays[1], edges), strict=False))
    with torch.no_grad():
        order = model(batches[0]).wait().keys()
    upstream, in_turn = torch.tensor(np.hstack([columns[name] for name in order])), cycle(batches)
    firsts = workload.make().weights
    for key, table in model.state_dict().items():
        for shard in table.local_shards():
            shard.tensor.copy_(torch.from_numpy(firsts[key.split(".")[-2]]))

    def step() -> list[Any]:
        pooled = model(next(in_turn)).wait()
        pooled.values().backward(upstream)
        return [pooled]

    return step
