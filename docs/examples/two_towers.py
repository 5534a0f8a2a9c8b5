"""Recommend movies with two towers in torch. The other movies of a batch are the negatives."""

import movies
import numpy as np
import torch
from scipy.sparse import csr_array
from tqdm import trange

import lossext
from lossext.torch import functional as F
from lossext.torch import nn


def recommend(liked: csr_array, epochs: int = 8, width: int = 32) -> np.ndarray:
    torch.manual_seed(0)
    users, items = (torch.tensor(each) for each in liked.nonzero())
    log_q = (items.bincount(minlength=liked.shape[1]) / len(items)).log()
    user_tower, item_tower = towers = nn.ModuleList(
        nn.Sequential(nn.Embedding(rows, width), nn.Linear(width, width)) for rows in liked.shape
    )
    for tower in towers:
        nn.init.normal_(tower[0].weight, std=0.05)
    optimizer = torch.optim.AdamW(towers.parameters(), 0.003, weight_decay=0.2)
    for _ in trange(epochs):
        for batch in torch.randperm(len(users)).split(512):
            shown, target = items[batch].unique(return_inverse=True)
            vectors = user_tower(users[batch]), item_tower(shown)
            optimizer.zero_grad()
            F.sampled_softmax_loss(*vectors, target, target, log_q=log_q[shown]).backward()
            optimizer.step()
    with torch.no_grad():
        vectors = [tower(torch.arange(len(tower[0].weight))).numpy() for tower in towers]
    return lossext.top_k(*vectors, k=10, exclude=liked)[0]


if __name__ == "__main__":
    movies.report(recommend)
