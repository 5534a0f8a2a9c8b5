"""Recommend movies by Bayesian personalized ranking."""

import movies
import numpy as np
from scipy.sparse import csr_array
from tqdm import trange

import lossext


def train(liked: csr_array, epochs: int = 40, width: int = 32) -> np.ndarray:
    rng, (users, items) = np.random.default_rng(0), liked.nonzero()
    tables = [rng.normal(0, 0.01, (rows, width)).astype(np.float32) for rows in liked.shape]
    of_users, of_items = (lossext.optim.SGD(each, lr=0.05, weight_decay=0.02) for each in tables)
    loss, sampler = lossext.BPRLoss(reduction="sum"), lossext.Sampler(np.ones(liked.shape[1]))
    for _ in trange(epochs):
        order = rng.permutation(len(users))
        negatives = sampler.draw((len(order), 1), exclude=(liked, users[order]))
        lossext.sampled_step(loss, of_users, users[order], of_items, items[order], negatives)
    return tables[0] @ tables[1].T


if __name__ == "__main__":
    movies.report(train)
