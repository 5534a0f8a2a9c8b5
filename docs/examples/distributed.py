"""Train sparse embeddings in several processes, with the exact mean over all their labels.

    torchrun --standalone --nproc-per-node 2 docs/examples/distributed.py

The task: tell a digit from its inked pixels, each of which is a row of a table. A third of the
labels are withheld, so the ranks keep different numbers of them.
"""

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

from lossext.torch import nn, optim

IGNORED, LEVELS, BATCH = -100, 5, 120


def load() -> tuple[torch.Tensor, torch.Tensor]:
    digits = load_digits()
    levels = torch.tensor(digits.data).long() // 4
    return levels + LEVELS * torch.arange(64), torch.tensor(digits.target)


def train(steps: int = 200) -> torch.nn.Module:
    torch.manual_seed(0)  # the same batches on every rank, which then takes its share
    features, labels = load()
    known = labels.masked_fill(torch.rand(len(labels)) < 1 / 3, IGNORED)
    model = nn.Sequential(nn.EmbeddingBag(64 * LEVELS, 32, sparse=True), nn.Linear(32, 10))
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = optim.Adagrad(model.parameters(), lr=0.3)
    loss = nn.CrossEntropyLoss(ignore_index=IGNORED, reduction="sum")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    for _ in range(steps):
        mine = torch.randint(300, len(labels), (BATCH,))[rank::ranks]
        logits = parallel(features[mine])
        total = loss.total_weight(logits, known[mine])
        dist.all_reduce(total)
        optimizer.zero_grad()
        # DistributedDataParallel averages the ranks' gradients, and the factor undoes that.
        (loss(logits, known[mine]) * (ranks / total)).backward()
        optimizer.step()

    if rank == 0:
        right = (model(features[:300]).argmax(1) == labels[:300]).float().mean()
        print(f"{ranks} processes: {right:.1%} of the held-out digits are right")
    return model


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train()
    dist.destroy_process_group()
